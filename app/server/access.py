"""Authentication and authorization. `authorize` is an application-wide dependency, so no route can omit it.

A router declares its access with `route_class`. A route on any other router needs a key that manages its collection.
"""

import functools
import hmac
import re

from fastapi import Request
from fastapi.routing import APIRoute

from app.errors import ForbiddenError, UnauthorizedError
from app.runtime.visibility import ADMIN_COLLECTION, Visibility
from app.server.lookup_cache import LookupCache
from app.server.service import Service
from app.storage.keys import KEY_PREFIX, Grant, find_grant, hash_key
from app.storage.startup_key import load_startup_key

_KEY_HINT = "Send it as `Authorization: Bearer KEY` or `X-API-Key: KEY`; `fivesight keys show` prints it."
_LOOPBACK_HOST = re.compile(rb"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_FORWARDING_HEADERS = frozenset(
    b"forwarded via x-real-ip x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-port "
    b"x-forwarded-server x-forwarded-prefix cf-connecting-ip true-client-ip".split()
)
_STARTUP_GRANT = Grant(ADMIN_COLLECTION, may_manage=True)


class PublicRoute(APIRoute):
    """Needs no key."""


class LocalRoute(APIRoute):
    """Accepts any key. A server that is open to loopback also accepts local requests without one."""


class AnyKeyRoute(APIRoute):
    """Needs a key, which may be an identify-only one."""


async def authorize(request: Request) -> Grant | None:
    """Return the grant of the request's key, or None if it needs no key and has none. Raise if access is denied."""
    route = request.scope["route"]
    if isinstance(route, PublicRoute):
        return None
    keys: KeyChecker = request.app.state.keys
    headers = dict(request.scope["headers"])
    is_local_route = isinstance(route, LocalRoute)
    # An <img> element cannot send a header, so its route may take the key in its path.
    key = _get_key_from_headers(headers) or request.path_params.get("api_key", "").encode()
    if not key:
        if is_local_route and keys.open_to_loopback and _is_local(headers):
            if _is_cross_origin(headers):
                raise UnauthorizedError(f"A page on another origin needs a key. {_KEY_HINT}")
            return None
        raise UnauthorizedError(f"This needs a key. {_KEY_HINT}")
    grant = await keys.check(key, cached=is_local_route)
    if not (grant.may_manage or is_local_route or isinstance(route, AnyKeyRoute)):
        raise ForbiddenError("This key may only identify. Use one that manages the collection.")
    return grant


def require_key(grant: Grant | None) -> Grant:
    """Return `grant`, or raise if the request has no key."""
    if grant is None:
        raise UnauthorizedError(f"This always needs a key. {_KEY_HINT}")
    return grant


def is_admin(grant: Grant | None, *, managing: bool = False) -> bool:
    """Return whether `grant` is of the collection `default`, which owns users' face models and training images.

    With `managing`, it must also be a managing key.
    """
    return grant is not None and grant.collection == ADMIN_COLLECTION and (grant.may_manage or not managing)


def require_admin(grant: Grant | None, *, managing: bool = False) -> None:
    """Raise unless `grant` is of the collection `default` and, with `managing`, is a managing key."""
    if not is_admin(require_key(grant), managing=managing):
        raise ForbiddenError(
            f"This needs a key that {'manages' if managing else 'belongs to'} the collection `default`."
        )


def can_use_model(grant: Grant | None, visibility: Visibility) -> bool:
    """Return whether `grant`, which is None without a key, allows using and listing a model with `visibility`."""
    if grant is None:
        return visibility.is_public
    return visibility.collection in (None, grant.collection) or is_admin(grant, managing=True)


class KeyChecker:
    """Resolves API keys to grants."""

    def __init__(self, service: Service, *, open_to_loopback: bool) -> None:
        self.open_to_loopback = open_to_loopback
        self._service = service
        self._startup_key = load_startup_key(service.settings).encode()
        self._grants = LookupCache[Grant]()

    async def check(self, key: bytes, *, cached: bool) -> Grant:
        """Return the grant of `key`. With `cached`, a key that was valid before is looked up once a second."""
        if hmac.compare_digest(key, self._startup_key):
            return _STARTUP_GRANT
        text = key.decode("latin-1")
        key_digest = hash_key(text)
        look_up = functools.partial(self._look_up_grant, text)
        if cached and key_digest in self._grants:
            grant = await self._grants.get(key_digest, look_up)
        else:
            grant = await look_up()
            self._grants.put(key_digest, grant)
        if grant is None:
            raise UnauthorizedError(f"That key is not valid. {_KEY_HINT}")
        return grant

    async def _look_up_grant(self, key: str) -> Grant | None:
        if not key.startswith(KEY_PREFIX):
            return None
        return await self._service.admission.query(functools.partial(find_grant, self._service.database, key))


def _get_key_from_headers(headers: dict[bytes, bytes]) -> bytes:
    if key := headers.get(b"x-api-key"):
        return key.strip()
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


def _is_local(headers: dict[bytes, bytes]) -> bool:
    """Return whether `headers` name a loopback host and no proxy.

    The peer address is not sufficient: a local proxy connects from loopback, as does a page after DNS rebinding.
    """
    return _LOOPBACK_HOST.fullmatch(headers.get(b"host", b"")) is not None and _FORWARDING_HEADERS.isdisjoint(headers)


def _is_cross_origin(headers: dict[bytes, bytes]) -> bool:
    """Return whether a browser sent the request for another site. Old browsers send only `Origin`."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    return b"origin" in headers and headers[b"origin"].partition(b"://")[2].lower() != headers[b"host"].lower()
