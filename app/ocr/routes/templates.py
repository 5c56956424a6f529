"""The routes that manage templates, and the one that proposes a reference image's fields."""

from typing import Annotated, NamedTuple, TypedDict

from fastapi import APIRouter, Depends, Response

from app.errors import DatabaseUnavailableError, MalformedRequestError, ModelLoadError, TooManyPagesError
from app.ocr.forms.definition import TemplateDefinition, parse_definition
from app.ocr.forms.errors import InvalidTemplateError, TooManyTemplatesError, UnknownTemplateError
from app.ocr.forms.proposals import Proposal, propose_fields
from app.ocr.forms.reference import Reference, check_reference_size, encode_reference_image
from app.ocr.forms.store import ReferenceImage, StoredTemplate, check_template_name
from app.ocr.predictor import OcrPredictor, ReadOptions
from app.ocr.routes.options import get_reference_cache, open_store
from app.runtime.model import Model
from app.server.access import LocalRoute
from app.server.context import Context
from app.server.openapi import IMAGE_ERRORS, describe_image_response, one_picture_body, problems
from app.server.uploads import Upload, upload_reader
from app.vision.documents import Document

router = APIRouter(prefix="/v1/templates", tags=["templates"], responses=problems(DatabaseUnavailableError))
proposal_router = APIRouter(prefix="/v1/digits", tags=["templates"], route_class=LocalRoute)

_UPLOAD_ERRORS = (*IMAGE_ERRORS, TooManyPagesError, InvalidTemplateError)
_DEFINITION_SCHEMA = {
    "type": "string",
    "description": "A `TemplateDefinition` as JSON. In a JSON body it may also be an object.",
}


class Template(TypedDict):
    """`width` and `height` are those of the upright reference image, to which the boxes in `definition` refer."""

    name: str
    updated_at: str
    width: int
    height: int
    definition: TemplateDefinition


class TemplateList(TypedDict):
    templates: list[Template]


class _TemplateUpload(NamedTuple):
    definition: TemplateDefinition
    document: Document | None
    """None if the stored reference image is to be kept."""


def _read_template_upload(upload: Upload) -> _TemplateUpload:
    text = upload.read_json_text("definition")
    if text is None:
        raise MalformedRequestError(
            "The request has no field `definition`. With curl, add -F file=@form.jpg -F definition=@definition.json."
        )
    return _TemplateUpload(parse_definition(text), upload.read_document() if upload.unread else None)


def _read_document_pair(upload: Upload) -> tuple[Document, Document]:
    """A document's page can be decoded only once, and both the reader and the proposals need it."""
    return upload.read_document(), upload.read_document()


@router.get("", response_model_exclude_none=True)
async def list_templates(context: Context) -> TemplateList:
    """The collection's templates, by name."""
    return {"templates": list(map(_describe_template, await context.query(open_store(context).list_templates)))}


@router.put(
    "/{name}",
    response_model_exclude_none=True,
    responses=problems(*_UPLOAD_ERRORS, UnknownTemplateError, TooManyTemplatesError, DatabaseUnavailableError),
    openapi_extra=one_picture_body(definition=_DEFINITION_SCHEMA),
)
async def put_template(
    context: Context, name: str, upload: Annotated[_TemplateUpload, Depends(upload_reader(_read_template_upload))]
) -> Template:
    """Create or replace a template from a `definition` and a reference image, which may be a filled copy or the first
    page of a PDF. Without an image, the template keeps its own."""
    check_template_name(name)
    store = open_store(context)
    image: ReferenceImage
    if upload.document:
        image = await context.run(_decode_reference_image, upload.document, queue="large")
    else:
        _, image = await context.query(store.get_template_with_image, name)
    reference = await context.run(Reference, upload.definition, image, queue="large")
    template = await context.query(store.save_template, name, upload.definition, image)
    get_reference_cache(context).add_reference(template.version, reference)
    return _describe_template(template)


@router.get("/{name}", response_model_exclude_none=True, responses=problems(UnknownTemplateError))
async def show_template(context: Context, name: str) -> Template:
    """One template."""
    return _describe_template(await context.query(open_store(context).get_template, name))


@router.get(
    "/{name}/reference",
    response_class=Response,
    responses=problems(UnknownTemplateError) | describe_image_response("image/jpeg"),
)
async def show_reference(context: Context, name: str) -> Response:
    """The reference image, upright and in gray. It may be smaller than the template's `width` and `height`."""
    _, image = await context.query(open_store(context).get_template_with_image, name)
    return Response(image.jpeg, media_type="image/jpeg", headers={"Cache-Control": "no-store"})


@router.delete("/{name}", status_code=204, responses=problems(UnknownTemplateError))
async def delete_template(context: Context, name: str) -> None:
    """Delete a template and its reference image."""
    await context.query(open_store(context).delete_template, name)


@proposal_router.post(
    "/fields",
    name="propose_fields",
    responses=problems(*_UPLOAD_ERRORS, ModelLoadError),
    openapi_extra=one_picture_body(),
)
async def propose_template_fields(
    context: Context, documents: Annotated[tuple[Document, Document], Depends(upload_reader(_read_document_pair))]
) -> Proposal:
    """Propose the fields of a reference image, to start a definition from. Nothing is stored."""
    predictor = OcrPredictor.from_catalog(
        context.service.catalog, lambda name: context.model(name, Model), ReadOptions()
    )

    def build_proposal() -> Proposal:
        page = documents[0].decode_next_page()
        check_reference_size(page.size)
        return propose_fields(page, predictor.read_next_page(documents[1]))

    return await context.run(build_proposal, queue="large")


def _decode_reference_image(document: Document) -> ReferenceImage:
    return encode_reference_image(document.decode_next_page())


def _describe_template(template: StoredTemplate) -> Template:
    width, height = template.size
    return {
        "name": template.name,
        "updated_at": template.updated_at,
        "width": width,
        "height": height,
        "definition": template.definition,
    }
