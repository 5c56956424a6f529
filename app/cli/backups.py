"""`fivesight people backup` and `restore`, which cover the whole database."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.interrupts import ignore_interrupts
from app.cli.terminal import err, escape_for_terminal, out
from app.errors import DatabaseNotEmptyError, Hints
from app.settings import Settings
from app.storage.errors import CorruptBackupError, DatabaseCorruptError

if TYPE_CHECKING:
    from app.storage.backups import BackupSummary

commands = typer.Typer()

HINTS: Hints = {
    DatabaseNotEmptyError: "Add --replace to overwrite all that it holds.",
    DatabaseCorruptError: "Use `fivesight people restore FILE --replace`.",
    CorruptBackupError: "Try another copy, or add --force to restore it as it is.",
}


@commands.command("backup")
def create_backup(file: Path) -> None:
    """Write the whole database to FILE: people, photo libraries, taught models, templates and keys."""
    from app.storage.backups import write_backup
    from app.storage.database import Database

    summary = write_backup(Database.from_settings(Settings()), file)
    _print_summary(f"Saved {summary.row_counts['people']} people to {file}.", summary)
    if summary.corrupt_images:
        raise typer.Exit(1)


@commands.command("restore")
def restore_backup(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the database, even if corrupt.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Accept a backup that holds corrupt values.")] = False,
) -> None:
    """Load a backup into SQLite or PostgreSQL."""
    from app.storage.backups import restore
    from app.storage.database import Database

    settings = Settings()
    database = Database.from_settings(settings)
    home = settings.ensure_home()
    try:
        summary = restore(database, file, home, replace=replace, force=force, before_commit=ignore_interrupts)
    except KeyboardInterrupt, SystemExit:
        err.print("Interrupted. The database was not changed.", soft_wrap=True)
        raise
    _print_summary(f"Restored {summary.row_counts['people']} people.", summary)


def _print_summary(headline: str, summary: BackupSummary) -> None:
    row_counts = ", ".join(f"{table} {row_count}" for table, row_count in summary.row_counts.items() if row_count)
    out.print(escape_for_terminal(f"{headline} Rows: {row_counts or 'none'}."), soft_wrap=True)
    if summary.corrupt_images:
        message = f"The database holds {summary.describe_corrupt_images()}. Delete them."
        err.print(escape_for_terminal(message), style="yellow", soft_wrap=True)
