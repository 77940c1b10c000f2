"""The passes of a model on the CPU, where the host's clock is the only one."""
