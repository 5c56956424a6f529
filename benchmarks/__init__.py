"""The scripts that write the pages under docs/results. Helpers that the tests also use are in `tests.support`."""

import app  # noqa: F401  (disables onnxruntime's telemetry before anything imports it)
