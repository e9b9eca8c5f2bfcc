"""The policy and critic networks, and their conversion to ONNX."""
