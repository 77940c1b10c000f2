"""CUDA, NVML, CUPTI and NCCL."""
