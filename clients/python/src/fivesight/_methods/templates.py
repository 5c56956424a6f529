"""Templates of forms."""

import json
from collections.abc import Mapping
from typing import Any

from fivesight._parsing import get_list, parse_list, parse_object
from fivesight._session import Request, Session, build_path
from fivesight._sources import Source
from fivesight.results import Template


class TemplateMethods:
    _session: Session

    async def propose_definition(self, reference: Source) -> dict[str, Any]:
        """Return a definition with the fields that the server detects in the image `reference`. Nothing is stored."""
        proposal = await self._session.fetch_json(Request("POST", "/v1/digits/fields", files=[("file", reference)]))
        return {"fields": get_list(proposal, "fields"), "checks": []}

    async def save_template(
        self, name: str, definition: Mapping[str, Any], reference: Source | None = None
    ) -> Template:
        """Create or replace the template `name`.

        Args:
            name: The name that `read_numbers` and `read_many` take as `template`.
            definition: `{"fields": [{"name", "box", "pattern"}], "checks": [...]}`, in pixels of `reference`.
            reference: An upright copy of the form, blank or filled. Without it, an existing template keeps its own.
        """
        path = build_path("templates", name)
        fields = {"definition": json.dumps(dict(definition))}
        if reference is None:
            request = Request("PUT", path, json_body=json.dumps(fields).encode())
        else:
            request = Request("PUT", path, files=[("file", reference)], fields=fields)
        return parse_object(Template, await self._session.fetch_json(request))

    async def list_templates(self) -> list[Template]:
        """Return the collection's templates, sorted by name."""
        return parse_list(Template, await self._session.fetch_json(Request("GET", "/v1/templates")), "templates")

    async def get_template(self, name: str) -> Template:
        """Return the template `name`."""
        return parse_object(Template, await self._session.fetch_json(Request("GET", build_path("templates", name))))

    async def get_template_image(self, name: str) -> bytes:
        """Return the reference image of the template `name` as a grayscale JPEG, which may be downscaled."""
        response = await self._session.send(Request("GET", build_path("templates", name, "reference")))
        return response.content

    async def delete_template(self, name: str) -> None:
        """Delete the template `name` and its reference image."""
        await self._session.send(Request("DELETE", build_path("templates", name), is_idempotent=False))
