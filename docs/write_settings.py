"""Writes settings.md from the code: `python docs/write_settings.py`."""

from pathlib import Path

from app.settings import Settings

_HEAD = """# Settings

Each is an environment variable, and a command's flag wins over it. `python docs/write_settings.py` writes this page.

| Variable | Default | Meaning |
| --- | --- | --- |
"""


def page() -> str:
    rows = []
    for name, field in Settings.model_fields.items():
        default = "" if field.default_factory or field.default is None else f"`{field.default}`"
        rows.append(f"| `FIVESIGHT_{name.upper()}` | {default} | {' '.join((field.description or '').split())} |\n")
    return _HEAD + "".join(rows)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")
