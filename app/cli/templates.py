"""`fivesight templates`. The commands access the database directly, and need no server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.terminal import Collection, create_command_group, err, escape_for_terminal, print_table
from app.settings import Settings

if TYPE_CHECKING:
    from app.ocr.forms.store import TemplateStore

commands = create_command_group("Manage the templates of forms.")


def open_template_store(collection: str) -> TemplateStore:
    from app.ocr.forms.store import TemplateStore
    from app.storage.database import Database

    return TemplateStore(Database.from_settings(Settings()), collection)


@commands.command("create")
def create_template(
    name: str,
    reference: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A blank or filled copy of the form.")],
    definition_path: Annotated[
        Path, typer.Option("--definition", exists=True, dir_okay=False, help="A JSON file of fields and checks.")
    ],
    collection: Collection = "default",
) -> None:
    """Create or replace the template NAME."""
    from app.ocr.forms.definition import parse_definition
    from app.ocr.forms.reference import Reference, encode_reference_image
    from app.runtime.process import configure_process
    from app.vision.documents import Document

    configure_process()
    definition = parse_definition(definition_path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    image = encode_reference_image(Document(reference.read_bytes(), Settings()).decode_next_page())
    Reference(definition, image)  # raises if pages could not be aligned with it
    open_template_store(collection).save_template(name, definition, image)
    summary = f"Saved the template '{name}'. Fields: {len(definition.fields)}. Checks: {len(definition.checks)}."
    print(escape_for_terminal(summary))


@commands.command("list")
def list_templates(collection: Collection = "default") -> None:
    """List the templates."""
    rows = (
        [
            template.name,
            str(len(template.definition.fields)),
            str(len(template.definition.checks)),
            template.updated_at[:10],
        ]
        for template in open_template_store(collection).list_templates()
    )
    print_table(["Name", "Fields", "Checks", "Updated"], rows)


@commands.command("show")
def show_template(
    name: str,
    reference_path: Annotated[
        Path | None, typer.Option("--reference", dir_okay=False, help="Also write the reference image to this JPEG.")
    ] = None,
    collection: Collection = "default",
) -> None:
    """Print the definition of the template NAME, as `create` takes it."""
    from app.ocr.forms.reference import restore_reference_image

    template, image = open_template_store(collection).get_template_with_image(name)
    if reference_path:
        reference_path.write_bytes(restore_reference_image(image))
    err.print(f"The reference image has {template.size[0]} x {template.size[1]} pixels.")
    print(template.definition.model_dump_json(indent=2, exclude_none=True, ensure_ascii=True))


@commands.command("delete")
def delete_template(name: str, collection: Collection = "default") -> None:
    """Delete the template NAME and its reference image."""
    open_template_store(collection).delete_template(name)
    print("Deleted.")
