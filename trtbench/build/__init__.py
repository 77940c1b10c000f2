"""What an engine is built from, and the cache of what was built."""
