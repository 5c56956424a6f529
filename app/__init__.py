"""The Fivesight service."""

import os

# onnxruntime reads this once, on import, and reports usage to Microsoft without it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# OpenCV's decoders would put lines that are not JSON into the log.
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
