"""Writes commands.md from the code: `python docs/write_commands.py`."""

from collections.abc import Iterator
from pathlib import Path

import typer
from typer.core import TyperCommand, TyperGroup

import app.cli
import training.cli

_INTRODUCTION = """# Commands

`python docs/write_commands.py` generates this page from the text that `--help` prints. A flag overrides the
[setting](settings.md) of the same name. `fivesight-train` needs `make train`.
"""


def render_page() -> str:
    """Return the Markdown of the page, with a section for each command."""
    sections = [_INTRODUCTION]
    for name, cli in {"fivesight": app.cli.cli, "fivesight-train": training.cli.cli}.items():
        sections += _render_sections(name, typer.main.get_command(cli))
    return "\n".join(sections)


def _render_sections(name: str, command: object) -> Iterator[str]:
    if isinstance(command, TyperGroup):
        for subcommand_name, subcommand in command.commands.items():
            yield from _render_sections(f"{name} {subcommand_name}", subcommand)
    elif isinstance(command, TyperCommand) and not command.hidden:
        yield f"## {name}\n\n{_join_lines(command.help)}\n"
        context = typer.Context(command)
        records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
        rows = [_render_row(usage, description) for usage, description in records]
        if rows:
            yield "| Argument or flag | Meaning |\n| --- | --- |\n" + "".join(rows)


def _render_row(usage: str, description: str) -> str:
    cells = (f"`{usage}`", _join_lines(description).replace("<", "&lt;"))
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


def _join_lines(text: str | None) -> str:
    return " ".join((text or "").split())


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(render_page(), encoding="utf-8")
