"""Unity builds and the Editor, over the ML-Agents gRPC protocol."""
