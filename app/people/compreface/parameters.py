"""Request parameters as CompreFace reads them: from the query or from multipart fields, with empty values ignored."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from fastapi import Request
from pydantic import BaseModel, ValidationError, model_validator

from app.server.problems import convert_validation_error
from app.server.uploads import Upload, upload_reader
from app.vision.decode import Picture


class Parameters(BaseModel):
    """The base class of a route's parameters. An empty value, as in `limit=`, selects the default."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if value != ""}


class ImageRequest[ParametersT: Parameters](NamedTuple):
    images: list[Picture]
    parameters: ParametersT


def create_request_reader[ParametersT: Parameters](
    parameters_class: type[ParametersT], image_fields: Sequence[str] = ()
) -> Callable[[Request], Awaitable[ImageRequest[ParametersT]]]:
    """Return a dependency that reads a request's images and parameters. The query overrides a multipart field.

    `image_fields` names the images. If it is empty, there is one image, in any of the three upload forms.
    """

    async def read_request(request: Request) -> ImageRequest[ParametersT]:
        is_multipart = request.headers.get("content-type", "").lower().startswith("multipart/")
        field_names = parameters_class.model_fields if is_multipart else ()

        def parse_upload(upload: Upload) -> ImageRequest[ParametersT]:
            values = {name: upload.read_text(name) or "" for name in field_names}
            values |= {name: value for name, value in request.query_params.items() if value}
            try:
                parameters = parameters_class.model_validate(values)
            except ValidationError as error:
                raise convert_validation_error(error.errors()[0]) from None
            images = [upload.read_image(name, name) for name in image_fields] or [upload.read_image()]
            return ImageRequest(images, parameters)

        return await upload_reader(parse_upload)(request)

    return read_request
