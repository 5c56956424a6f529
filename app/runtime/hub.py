"""Downloads one file from the Hugging Face Hub or the mirror at HF_ENDPOINT, and names the cause of a failure.

Import it only when a download starts: the hub's client is slow to import, and reads its variables on import.
"""

import os
import ssl
import tempfile
import time
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import httpx2
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import FileMetadataError, HfHubHTTPError, OfflineModeIsEnabled

_RETRY_DELAY_SECONDS = 1


def get_hub_host() -> str:
    """Return the host name of the hub. Unlike HF_ENDPOINT, it cannot contain a password."""
    return urlsplit(constants.ENDPOINT).hostname or "HF_ENDPOINT"


def download_file(repository: str, file: str, revision: str | None, destination: Path) -> None:
    """Download `file` of `repository` at `revision` to `destination`. `describe_failure` explains what it raises."""
    with tempfile.TemporaryDirectory(dir=destination.parent) as local_directory:
        try:
            path = hf_hub_download(repository, file, revision=revision, local_dir=local_directory)
        except HfHubHTTPError as error:
            # The client retries 429 and timeouts on every request, but 5xx only on the HEAD request.
            if not error.response.is_server_error:
                raise
            time.sleep(_RETRY_DELAY_SECONDS)
            path = hf_hub_download(repository, file, revision=revision, local_dir=local_directory)
        Path(path).rename(destination)


def describe_failure(error: BaseException) -> str:
    """Return the cause of `error` and its fix. API clients see the text, so it quotes no URL or response body."""
    # The client wraps most causes in an error that says "check your connection", so start at the innermost.
    for cause in reversed(list(_iterate_causes(error))):
        if description := _describe_network_error(cause):
            return description
    if isinstance(error, OSError) and error.strerror:
        return f"The file could not be written: {error.strerror}."
    return f"The download failed with {type(error).__name__}."


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _describe_network_error(error: BaseException) -> str | None:
    match error:
        case OfflineModeIsEnabled():
            return "HF_HUB_OFFLINE is set. Unset it."
        case httpx2.HTTPStatusError():
            return _describe_status(error.response.status_code)
        case FileMetadataError():
            return "The response is not a hub's. Check HF_ENDPOINT, and any proxy or captive portal."
        case ssl.SSLCertVerificationError():
            return "The TLS certificate is not trusted. Set SSL_CERT_FILE to a bundle that includes its CA."
        case httpx2.ProxyError():
            return "The proxy rejected the request. Check HTTPS_PROXY."
        case httpx2.TimeoutException():
            return "The request timed out. Check the firewall, or raise HF_HUB_DOWNLOAD_TIMEOUT."
        case httpx2.UnsupportedProtocol():
            return "HF_ENDPOINT must start with https:// or http://."
        case httpx2.TransportError():
            return "The connection failed. Check the network, or set HF_HUB_OFFLINE=1 to stop trying."
    return None


def _describe_status(status: int) -> str:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"Access was denied (HTTP {status}). Set HF_TOKEN to a valid token, or remove an expired one."
    if status == HTTPStatus.NOT_FOUND:
        return f"The file or its revision was not found (HTTP {status}). Add it to the mirror at HF_ENDPOINT."
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return f"The rate limit was exceeded (HTTP {status}). Wait, or set HF_TOKEN for a higher limit."
    return f"The server responded with HTTP {status}. Try again later."
