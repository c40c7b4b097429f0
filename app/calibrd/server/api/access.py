"""Who may call what."""

import base64
import ipaddress
import re
from functools import lru_cache
from urllib.parse import urlsplit

from calibrd.errors import Forbidden, Unauthorized
from calibrd.server.settings import ROLES, Role, Settings

Headers = dict[bytes, bytes]
Client = tuple[str, int] | None

OPEN_PATHS = frozenset({"/healthz", "/readyz"})
_SAFE_METHODS = frozenset({"GET", "HEAD"})
_POST_ROLES: dict[str, Role] = {"/calibrate": "serve", "/evaluate": "read", "/risk-bound": "read"}
_ADMIN_READS = re.compile(r"/calibrators/[^/]+/(predictions|versions/[^/]+/blob)")
_SERVE_WRITES = re.compile(r"/calibrators/[^/]+/(observations|labels)")
_RANK = {role: rank for rank, role in enumerate(ROLES)}


def required_role(method: str, path: str) -> Role:
    """A write that is not listed needs `admin`, so a new route is safe by default."""
    if method == "POST":
        return _POST_ROLES.get(path) or ("serve" if _SERVE_WRITES.fullmatch(path) else "admin")
    return "read" if method in _SAFE_METHODS and not _ADMIN_READS.match(path) else "admin"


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
    def __init__(self, settings: Settings) -> None:
        # Found by a keyed hash that is new in each process, so timing tells nothing of a key's characters.
        self._roles = {b"Bearer " + key.encode(): role for key, role in settings.api_keys.items()}
        self.check = self._allow if settings.auth == "off" else self._check_key if self._roles else self._check_local

    def _allow(self, client: Client, method: str, path: str, headers: Headers) -> None:
        """For those who authenticate in front of the service."""

    def _check_key(self, client: Client, method: str, path: str, headers: Headers) -> None:
        if path in OPEN_PATHS:
            return
        header = headers.get(b"authorization", b"")
        role = self._roles.get(header) or self._roles.get(b"Bearer " + _key_in(header, method))
        if role is None:
            raise Unauthorized("unauthorized", "Send a valid key as `Authorization: Bearer KEY`.")
        needed = required_role(method, path)
        if _RANK[role] < _RANK[needed]:
            raise Forbidden("forbidden", f"This needs a key with the role `{needed}`; yours has `{role}`.")

    def _check_local(self, client: Client, method: str, path: str, headers: Headers) -> None:
        if path in OPEN_PATHS:
            return
        host = headers.get(b"host", b"")
        proxied = b"x-forwarded-for" in headers or b"forwarded" in headers
        # The host's name matters too: a web page can point its own domain at 127.0.0.1.
        if proxied or not (client and is_loopback(client[0]) and _names_loopback(host)):
            detail = "With no keys set, only clients on this machine are served, at localhost. Set CALIBRD_API_KEYS."
            raise Forbidden("loopback_only", detail)
        if (b"origin" in headers or b"sec-fetch-site" in headers) and method not in _SAFE_METHODS:
            same_origin = headers.get(b"origin", b"://" + host).partition(b"://")[2] == host
            if not same_origin or headers.get(b"sec-fetch-site", b"none") not in (b"same-origin", b"none"):
                raise Forbidden("cross_site", "With no keys set, a page from another site may not write here.")


def _key_in(header: bytes, method: str) -> bytes:
    scheme, _, credentials = header.partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    # Only for reads: a browser attaches Basic credentials to any site's requests.
    if scheme.lower() == b"basic" and method in _SAFE_METHODS:
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return b""
