"""The parts of the rewrite to INT8, FP8 or INT4, which puts Q/DQ nodes round products."""
