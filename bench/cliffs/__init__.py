"""Every operator, beside ONNX Runtime."""
