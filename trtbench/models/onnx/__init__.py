"""What an ONNX file tells of its model, without its weights being read."""
