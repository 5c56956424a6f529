"""`fivesight keys`. The commands access the database directly, and need no server."""

from typing import Annotated

import typer

from app.cli.terminal import Collection, create_command_group, err, out, print_table
from app.settings import Settings

commands = create_command_group("Manage keys.")


@commands.command("show")
def show_key() -> None:
    """Print the start-up key, which manages the collection `default`."""
    from app.storage.startup_key import KEY_FILE, load_startup_key

    settings = Settings()
    key = load_startup_key(settings)
    file_message = f"From {settings.home / KEY_FILE}. A server started with FIVESIGHT_API_KEY takes that key instead."
    err.print("From FIVESIGHT_API_KEY." if settings.api_key else file_message, soft_wrap=True)
    print(key)


@commands.command("create")
def create_key(
    collection: Collection = "default",
    identify_only: Annotated[bool, typer.Option("--identify-only", help="It cannot list, enrol or delete.")] = False,
) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""
    from app.storage.database import Database
    from app.storage.keys import Grant, create_key

    key_id, key = create_key(Database.from_settings(Settings()), Grant(collection, may_manage=not identify_only))
    err.print(f"Key {key_id}, for the collection '{collection}':")
    print(key)


@commands.command("list")
def list_keys() -> None:
    """List the created keys."""
    from app.storage.database import Database
    from app.storage.keys import list_keys

    keys = list_keys(Database.from_settings(Settings()))
    rows = ([key.id, key.collection, "manage" if key.may_manage else "identify", key.created_at[:10]] for key in keys)
    print_table(["Id", "Collection", "May", "Created"], rows)


@commands.command("revoke")
def revoke_key(key_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Revoke a key."""
    from app.storage.database import Database
    from app.storage.keys import revoke_key

    revoke_key(Database.from_settings(Settings()), key_id)
    out.print("Revoked.")
