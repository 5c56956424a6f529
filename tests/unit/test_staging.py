import signal
import subprocess
import sys

import pytest

from app.runtime.staging import get_previous_directory, stage_directory, swap_with_previous


def write_card(directory, text, before_commit=lambda: None):
    """Stage `text` as the card of `directory`, and call `before_commit` before the staged copy replaces it."""
    with stage_directory(directory) as staging_directory:
        (staging_directory / "card.json").write_text(text)
        before_commit()


def test_interrupted_write_keeps_old_model_and_removes_staging_directory(tmp_path):
    write_card(tmp_path / "custom", "old")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # shell background jobs inherit SIG_IGN for SIGINT
    with pytest.raises(KeyboardInterrupt):
        write_card(tmp_path / "custom", "new", lambda: signal.raise_signal(signal.SIGINT))
    sigterm_script = (
        f"import pathlib, signal, sys; from {__name__} import write_card;"
        "write_card(pathlib.Path(sys.argv[1]), 'new', lambda: signal.raise_signal(signal.SIGTERM))"
    )
    result = subprocess.run([sys.executable, "-c", sigterm_script, tmp_path / "custom"])
    assert result.returncode == 128 + signal.SIGTERM
    assert [path.read_text() for path in tmp_path.rglob("*.json")] == ["old"]
    assert [path.name for path in tmp_path.iterdir()] == ["custom"]


def test_replaced_model_is_kept_and_can_be_restored(tmp_path):
    def read_current_and_previous_cards():
        return [
            (directory / "card.json").read_text()
            for directory in (tmp_path / "custom", get_previous_directory(tmp_path / "custom"))
        ]

    for text in ("first", "second", "third"):
        write_card(tmp_path / "custom", text)
    assert read_current_and_previous_cards() == ["third", "second"]
    swap_with_previous(tmp_path / "custom")
    assert read_current_and_previous_cards() == ["second", "third"]
