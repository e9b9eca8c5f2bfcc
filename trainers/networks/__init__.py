"""Policy and critic networks, and their conversion to ONNX.

This package is the door to TensorFlow, so it sets what must be set before that is imported.
"""

import logging
import os

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # the game needs GPU memory too
# TensorFlow mistakes one trace for each of several brains for retracing, and warns at length.
logging.getLogger("tensorflow").addFilter(lambda record: "retracing" not in record.getMessage())
