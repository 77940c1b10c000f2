"""TensorRT in all its flavours, which runs engines and builds them from ONNX models."""
