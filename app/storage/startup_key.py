"""The start-up API key, which manages the collection `default`."""

import codecs
import secrets
from pathlib import Path

from filelock import FileLock

from app.errors import StartupError
from app.settings import Settings

KEY_FILE = "api-key"


def load_startup_key(settings: Settings) -> str:
    """Return `settings.api_key`, or else the key in the home directory's key file, which is created if necessary."""
    if settings.api_key:
        return _validate_key(settings.api_key.get_secret_value(), "FIVESIGHT_API_KEY")
    file = settings.home / KEY_FILE
    try:
        if not _read_key_file(file):  # checked before locking, so that a home directory with a key may be read-only
            with FileLock(settings.ensure_home() / f"{KEY_FILE}.lock"):  # workers and replicas may start concurrently
                if not _read_key_file(file):
                    file.touch(0o600)
                    file.write_text(f"fs_{secrets.token_urlsafe(32)}\n")
        return _validate_key(_read_key_file(file), str(file))
    except OSError as error:
        raise StartupError(
            f"Cannot read or create the key file {file}: {error.strerror}. Set FIVESIGHT_API_KEY, or another "
            "FIVESIGHT_HOME."
        ) from None


def _read_key_file(file: Path) -> str:
    """Return the text of `file`, or "" if it is missing. Notepad may add a BOM, and PowerShell writes UTF-16."""
    data = file.read_bytes() if file.exists() else b""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace").strip()


def _validate_key(text: str, source: str) -> str:
    """Return `text` stripped. Raise, naming `source`, if it could not be sent in an HTTP header."""
    key = text.removeprefix("\N{BYTE ORDER MARK}").strip()
    if not (key and key.isprintable()) or "\N{REPLACEMENT CHARACTER}" in key:
        raise StartupError(f"The key in {source} is not a valid header value. Make it one line of plain text.")
    return key
