"""The `fivesight people` commands of the photo library."""

import typer

from app.cli.library import editing, export, listing, scanning

commands = typer.Typer()
commands.add_typer(scanning.commands)
commands.add_typer(listing.commands)
commands.add_typer(export.commands)
commands.add_typer(editing.commands)
