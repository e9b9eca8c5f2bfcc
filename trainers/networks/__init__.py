"""Policy and critic networks, and their conversion to ONNX.

TensorFlow is first imported through this package, which sets its environment variables.
"""

import logging
import os

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # the game needs GPU memory too


def _demote_warning(record: logging.LogRecord) -> bool:
    """Pass TensorFlow's errors, and log the rest at debug level.

    Its warnings are about our code and tf2onnx's: deprecated names, retracing, no GPU on Windows.
    """
    if record.levelno < logging.ERROR:
        logging.getLogger(__name__).debug("TensorFlow: %s", record.getMessage())
    return record.levelno >= logging.ERROR


logging.getLogger("tensorflow").addFilter(_demote_warning)
