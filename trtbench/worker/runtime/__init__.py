"""One package for each runtime. Its `__init__` says what it can do; the rest is for workers."""
