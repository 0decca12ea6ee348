"""A run as files that other tools read: datasets of its pseudo boxes, and its detector as ONNX."""
