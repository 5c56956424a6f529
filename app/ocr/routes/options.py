"""The query parameters `template` and `totals`, which the reading routes and the review route share."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from app.ocr.forms.reference import Reference
from app.ocr.forms.reference_cache import ReferenceCache
from app.ocr.forms.store import TemplateStore
from app.ocr.forms.totals import TotalsOption
from app.server.context import RequestContext


class CheckOptions(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    template: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The name of a template of the key's collection. Each page is then a copy of that form."""
    totals: TotalsOption | None = None
    """Check that the last row of each table has the totals of its `columns`, or the last column those of its `rows`."""

    @model_validator(mode="after")
    def _check_exclusive(self) -> Self:
        if self.template and self.totals:
            raise ValueError("a template has its own checks, so `totals` cannot be combined with `template`")
        return self


def open_store(context: RequestContext) -> TemplateStore:
    """Return the templates of the collection of the key in `context`. Raise if the request has no key."""
    return TemplateStore(context.service.database, context.collection)


def get_reference_cache(context: RequestContext) -> ReferenceCache:
    cache: ReferenceCache = context.request.app.state.references
    return cache


async def load_reference(context: RequestContext, name: str) -> Reference:
    """Return the current reference of the template `name`, and prepare it unless it is cached."""
    store = open_store(context)
    template = await context.query(store.get_template, name)
    cache = get_reference_cache(context)
    return cache.get_reference(template.version) or await context.run(cache.load_reference, store, name, queue="large")
