"""The client for a Fivesight server. `fivesight.results` has the types of all results."""

from fivesight._client import AsyncClient, Client
from fivesight._progress import Progress
from fivesight._sources import Source
from fivesight.errors import (
    ApiError,
    CheckpointError,
    ConnectionFailedError,
    FivesightError,
    InvalidResponseError,
    RequestTimeoutError,
    UnreadableFileError,
)
from fivesight.results import Identification, Prediction, Reading

__all__ = [
    "ApiError",
    "AsyncClient",
    "CheckpointError",
    "Client",
    "ConnectionFailedError",
    "FivesightError",
    "Identification",
    "InvalidResponseError",
    "Prediction",
    "Progress",
    "Reading",
    "RequestTimeoutError",
    "Source",
    "UnreadableFileError",
]
