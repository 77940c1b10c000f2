"""What a worker can be asked to measure, one file each."""
