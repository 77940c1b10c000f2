"""Having worker processes build, run and time models."""
