"""Brainyard: a trainer for Unity ML-Agents games."""

import os

# ONNX Runtime reports its use to Microsoft, unless it finds this when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
