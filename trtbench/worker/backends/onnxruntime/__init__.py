"""ONNX Runtime, which runs ONNX models on one of its providers."""
