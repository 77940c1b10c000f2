"""`inspect`: what an engine file or an ONNX model is."""
