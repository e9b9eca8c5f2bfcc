"""Exporting a policy to ONNX, for acting and for Unity."""
