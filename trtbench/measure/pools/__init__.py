"""Where jobs run side by side: this machine's GPUs, or a Ray cluster."""
