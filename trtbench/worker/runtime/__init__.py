"""The interface that backends write, and the buffers, calls and graphs that lie just above it."""
