"""The Prometheus metrics."""

import functools
import os
from collections.abc import Callable, Iterable

from prometheus_client import Counter, Gauge, Histogram

from app.runtime.prediction import Prediction
from app.server.metric_files import DIRECTORY_VARIABLE, MetricFiles

_BUCKETS = (0.0005, 0.002, 0.01, 0.025, 0.1, 0.5, 2.5, 10)

files = MetricFiles() if DIRECTORY_VARIABLE in os.environ else None
"""Where the metrics below are stored, or None in a process that keeps them in memory."""

requests = Counter("fivesight_requests", "Requests answered.", ["route", "status"])
request_seconds = Histogram("fivesight_request_seconds", "Time to respond.", ["route"], buckets=_BUCKETS)
stage_seconds = Histogram("fivesight_stage_seconds", "Time in each stage.", ["stage"], buckets=_BUCKETS)
rejections = Counter("fivesight_rejections", "Requests rejected, by the problem's code.", ["code"])
predictions = Counter(
    "fivesight_answers", "Predictions, as `labelled` or by the reason for none.", ["model", "outcome"]
)
queue_length = Gauge("fivesight_queue_length", "Jobs waiting for a thread.", multiprocess_mode="livesum")
held_bytes = Gauge("fivesight_held_bytes", "Bytes of bodies and responses in memory.", multiprocess_mode="livesum")


# Looking up a series by its labels takes as long as recording in it.
stage: Callable[[str], Histogram] = functools.cache(stage_seconds.labels)
_request_seconds: Callable[[str], Histogram] = functools.cache(request_seconds.labels)
_requests: Callable[[str, int], Counter] = functools.cache(requests.labels)
_predictions: Callable[[str, str], Counter] = functools.cache(predictions.labels)


def record_stage(name: str, seconds: float) -> None:
    stage(name).observe(seconds)


def record_request(route: str, status: int, seconds: float) -> None:
    _requests(route, status).inc()
    _request_seconds(route).observe(seconds)


def count_predictions(results: Iterable[Prediction]) -> None:
    """Count each of `results` under its model, as `labelled` or by its reason for abstaining."""
    for result in results:
        _predictions(result["model"], result["reason"] or "labelled").inc()
