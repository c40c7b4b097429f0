"""Who may call what."""

import base64
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from calibrd.errors import Forbidden, Unauthorized
from calibrd.server.api.policy import RoutePolicy
from calibrd.server.settings import ROLES, Settings

Headers = dict[bytes, bytes]  # with lower-case names
Client = tuple[str, int] | None

SAFE_METHODS = frozenset({"GET", "HEAD"})
_RANK = {role: rank for rank, role in enumerate(ROLES)}
_KEYLESS_ACTOR = "admin"
_PROXY_HEADERS = (b"x-forwarded-", b"forwarded", b"via", b"x-real-ip")  # how their names start
_ADVICE = "Set CALIBRD_API_KEYS=admin:KEY, or CALIBRD_AUTH=off if something in front of the service authenticates."


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@lru_cache(maxsize=256)
def _names_loopback(host_header: bytes) -> bool:
    try:
        return b"@" not in host_header and is_loopback(urlsplit(f"//{host_header.decode()}").hostname or "")
    except ValueError:
        return False


class Access:
    """Checks keys if any are set, and otherwise lets in this machine alone."""

    def __init__(self, settings: Settings) -> None:
        # Found by a keyed hash that is new in each process, so timing tells nothing of a key's characters.
        self._callers = {b"Bearer " + key.encode(): caller for key, caller in settings.api_keys.items()}
        self._is_on = settings.auth == "on"

    def check(self, policy: RoutePolicy, client: Client, method: str, http_version: str, headers: Headers) -> str:
        """The actor's name, if the request may go on."""
        if not self._is_on or policy.role == "anyone":
            return _KEYLESS_ACTOR
        if not self._callers:
            _check_local(client, method, http_version, headers)
            return _KEYLESS_ACTOR
        header = headers.get(b"authorization", b"")
        caller = self._callers.get(header) or self._callers.get(b"Bearer " + _key_in(header, method))
        if caller is None:
            raise Unauthorized("unauthorized", "Send a valid key as `Authorization: Bearer KEY`.")
        if _RANK[caller.role] < _RANK[policy.role]:
            raise Forbidden("forbidden", f"This needs a key with the role `{policy.role}`; yours has `{caller.role}`.")
        return caller.actor


def _check_local(client: Client, method: str, http_version: str, headers: Headers) -> None:
    # A proxy on this machine connects from loopback for every visitor. nginx, unless told to, adds no header, but it
    # speaks HTTP/1.0.
    signs = [name.decode("latin-1")[:40] for name in headers if name.startswith(_PROXY_HEADERS)]
    if signs or http_version == "1.0":
        sign = f"has the header `{signs[0]}`" if signs else "uses HTTP/1.0"
        detail = f"This request {sign}, as a proxy's does, and with no keys set none is served through a proxy. "
        raise Forbidden("loopback_only", detail + _ADVICE)
    host = headers.get(b"host", b"")
    # The host's name matters too: a web page can point its own domain at 127.0.0.1.
    if not (client and is_loopback(client[0]) and _names_loopback(host)):
        detail = "With no keys set, only clients on this machine are served, at localhost. "
        raise Forbidden("loopback_only", detail + _ADVICE)
    if (b"origin" in headers or b"sec-fetch-site" in headers) and method not in SAFE_METHODS:
        same_origin = headers.get(b"origin", b"://" + host).partition(b"://")[2] == host
        if not same_origin or headers.get(b"sec-fetch-site", b"none") not in (b"same-origin", b"none"):
            raise Forbidden("cross_site", "With no keys set, a page from another site may not write here.")


def _key_in(header: bytes, method: str) -> bytes:
    scheme, _, credentials = header.partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    # Only for reads: a browser attaches Basic credentials to any site's requests.
    if scheme.lower() == b"basic" and method in SAFE_METHODS:
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return b""
