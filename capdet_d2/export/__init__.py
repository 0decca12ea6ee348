"""A run as files that other tools read: datasets, its detector as ONNX, and a folder for sharing."""
