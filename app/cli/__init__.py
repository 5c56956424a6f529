"""The `fivesight` command. Each sub-command imports what it needs, so that `serve` starts at once."""

import importlib.metadata
from typing import Annotated

import typer

from app.cli import few_shot, keys, models, people, reading, service, templates
from app.cli.terminal import create_command_group, run_command

cli = create_command_group("Self-hosted image recognition: people, photo categories and handwritten numbers.")
cli.add_typer(service.commands)
cli.add_typer(reading.commands)
cli.add_typer(models.commands)
cli.add_typer(few_shot.commands)
cli.add_typer(people.commands, name="people")
cli.add_typer(templates.commands, name="templates")
cli.add_typer(keys.commands, name="keys")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(importlib.metadata.version("fivesight"))
        raise typer.Exit


@cli.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    run_command(cli, people.HINTS)
