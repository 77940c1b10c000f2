"""The parts of the conversion to FP16: which nodes stay in FP32, and converting the others."""
