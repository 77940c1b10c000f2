"""Holding a converted model, or its engine, to the original as the CPU computes it."""
