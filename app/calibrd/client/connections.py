"""Kept-alive connections to one address, direct or through the proxy that the environment names.

They are the standard library's, on which a small request takes a quarter of the time that it takes on httpx's.
"""

import os
import select
import socket
import ssl
import time
from base64 import b64encode
from collections import deque
from contextlib import suppress
from http.client import HTTP_PORT, HTTPS_PORT, HTTPConnection, HTTPSConnection
from urllib.parse import SplitResult, quote, unquote, urlsplit

from calibrd.errors import BadData

_CONNECT_SECONDS = 5
_IDLE_SECONDS = 5  # a firewall may forget an idle connection without telling either end
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_PORTS = {"http": HTTP_PORT, "https": HTTPS_PORT}


class Connections:
    """Each is lent to one request at a time, so threads may share them."""

    def __init__(self, address: SplitResult, timeout: float | None) -> None:
        self._timeout, self._idle = timeout, deque[tuple[HTTPConnection, float, int]]()
        proxy = _proxy_for(address)
        self._peer = _host_and_port(proxy or address)
        self._tls = _trusted() if "https" in (address.scheme, proxy and proxy.scheme) else None
        self._tunnel = None
        # What each request's target begins with, and the headers that the route calls for.
        self.prefix = quote(address.path.rstrip("/"), safe="/%:@!$&'()*+,;=")
        self.headers = _credentials("authorization", address)
        if proxy and address.scheme == "https":
            self._tunnel = *_host_and_port(address), _credentials("proxy-authorization", proxy)
        elif proxy:
            self.prefix = f"http://{without_credentials(address).netloc.encode('idna').decode()}{self.prefix}"
            self.headers |= _credentials("proxy-authorization", proxy)

    def take(self) -> HTTPConnection:
        """Raises `OSError` or `HTTPException` if none can be opened."""
        with suppress(IndexError):
            while True:
                connection, idle_since, process = self._idle.pop()
                is_fresh = time.monotonic() - idle_since < _IDLE_SECONDS
                # After a fork, the parent would read the child's answers.
                if is_fresh and process == os.getpid() and not _has_hung_up(connection.sock):
                    return connection
                connection.close()
        return self._open()

    def give_back(self, connection: HTTPConnection) -> None:
        """Its last answer must have been read to the end."""
        if connection.sock is not None:
            self._idle.append((connection, time.monotonic(), os.getpid()))

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    def _open(self) -> HTTPConnection:
        if self._tls is None:
            connection = HTTPConnection(*self._peer, timeout=_CONNECT_SECONDS)
        else:
            connection = HTTPSConnection(*self._peer, timeout=_CONNECT_SECONDS, context=self._tls)
        if self._tunnel is not None:
            connection.set_tunnel(*self._tunnel)
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        connection.sock.settimeout(self._timeout)
        return connection


def parse_address(url: str, whose: str) -> SplitResult:
    """A refusal leaves the address out, as it may hold a password."""
    with suppress(ValueError):
        address = urlsplit(url if "://" in url else f"http://{url}")
        if address.scheme in _PORTS and address.hostname and not (address.query or address.fragment):
            host, _ = _host_and_port(address)
            if host.isprintable() and " " not in host and url.isprintable():
                return address
    raise BadData("bad_url", f"{whose} address must be a URL like http://127.0.0.1:8000 or https://host/path.", "url")


def without_credentials(address: SplitResult) -> SplitResult:
    return address._replace(netloc=address.netloc.rpartition("@")[2])


def _host_and_port(address: SplitResult) -> tuple[str, int]:
    return (address.hostname or "").encode("idna").decode(), address.port or _PORTS[address.scheme]


def _credentials(header: str, address: SplitResult) -> dict[str, str]:
    if not (address.username or address.password):
        return {}
    pair = f"{unquote(address.username or '')}:{unquote(address.password or '')}"
    return {header: f"Basic {b64encode(pair.encode()).decode()}"}


def _proxy_for(address: SplitResult) -> SplitResult | None:
    if address.hostname in _LOOPBACK:  # no proxy is handed what is meant for this machine
        return None
    from urllib.request import getproxies, proxy_bypass  # slow to import

    proxies = getproxies()
    url = proxies.get(address.scheme) or proxies.get("all")
    if not url or proxy_bypass(without_credentials(address).netloc):
        return None
    proxy = parse_address(url, "The proxy's")
    if proxy.scheme == address.scheme == "https":
        detail = "The proxy for an https service must have an http:// address. The service's own TLS passes through it."
        raise BadData("bad_url", detail, "url")
    return proxy


def _trusted() -> ssl.SSLContext:
    """It trusts SSL_CERT_FILE or SSL_CERT_DIR, or else certifi's authorities, as some systems give Python none."""
    from httpx import create_ssl_context  # slow to import

    return create_ssl_context()


def _has_hung_up(idle: socket.socket) -> bool:
    """An idle connection has nothing to read but its end."""
    if not hasattr(select, "poll"):  # Windows; elsewhere `select` fails in a process with over 1,024 files
        return bool(select.select([idle], [], [], 0)[0])
    poller = select.poll()
    poller.register(idle, select.POLLIN)
    return bool(poller.poll(0))
