"""Rejects unknown query parameters, since ignoring a misspelt one would silently change the result."""

import difflib
from collections.abc import Callable
from typing import Any

from fastapi import Request, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute

from app.errors import InvalidOptionError
from app.server.access import PublicRoute

_MAX_QUOTED_NAME_LENGTH = 80

_names_by_endpoint: dict[Callable[..., Any], list[str]] = {}  # a route is not hashable


async def reject_unknown_parameters(request: Request) -> None:
    """Raise if the query string has a parameter that the route does not declare. An application-wide dependency.

    Routes outside the schema implement other products' protocols, whose clients send parameters that we do not use.
    Public routes are the probes and the page, to whose URLs monitors and browsers add parameters.
    """
    route: APIRoute = request.scope["route"]
    if not request.scope["query_string"] or not route.include_in_schema or isinstance(route, PublicRoute):
        return
    declared_names = _list_declared_names(route)
    for name in request.query_params:
        if name not in declared_names:
            raise InvalidOptionError(_describe_unknown_parameter(name[:_MAX_QUOTED_NAME_LENGTH], declared_names))


def _list_declared_names(route: APIRoute) -> list[str]:
    """Return the query parameters of `route` and of its dependencies, sorted by name."""
    if route.endpoint not in _names_by_endpoint:
        # A field of a query model has a plain `FieldInfo`, so the query parameters are found by exclusion.
        _names_by_endpoint[route.endpoint] = sorted(
            {
                field.alias
                for field in get_flat_params(route.dependant)
                if not isinstance(field.field_info, params.Path | params.Header | params.Cookie)
            }
        )
    return _names_by_endpoint[route.endpoint]


def _describe_unknown_parameter(name: str, declared_names: list[str]) -> str:
    nearest_names = difflib.get_close_matches(name.lower(), declared_names, n=1)
    suggestion = f" Did you mean `{nearest_names[0]}`?" if nearest_names else ""
    name_list = ", ".join(f"`{declared_name}`" for declared_name in declared_names) or "no query parameters"
    return f"The query parameter `{name}` is unknown.{suggestion} This route takes {name_list}."
