"""The client's connections, against small servers on loopback: reuse, failures, threads, forks, TLS and proxies."""

import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

import calibrd
from calibrd.client import connections
from calibrd.errors import TooLarge


class Echo(BaseHTTPRequestHandler):
    """Answers with what it saw, and acts as a proxy too. A calibrator's name can ask it to misbehave."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = json.dumps({"target": self.path, "headers": headers, "port": self.client_address[1]}).encode()
        if "/silent" in self.path:
            self.rfile.read()
        elif "/cut" in self.path:
            self.answer(200, seen, length=len(seen) + 1)
        else:
            self.answer(302 if "/moved" in self.path else 200, seen)
        self.close_connection = any(word in self.path for word in ("/silent", "/cut", "/last"))

    def do_POST(self):
        self.answer(413, json.dumps(TooLarge("body_too_large", "Send less.").document()).encode())
        self.close_connection = True

    def do_CONNECT(self):
        self.server.tunnels.append(self.headers["proxy-authorization"])
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as upstream:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=relay, args=(upstream, self.connection), daemon=True).start()
            relay(self.connection, upstream)
        self.close_connection = True

    def answer(self, status, body, length=None):
        self.send_response(status)
        self.send_header("content-length", length or len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def relay(source, sink):
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)


class Site(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Echo)
        self.address, self.tunnels, self.hung_up = f"127.0.0.1:{self.server_port}", [], threading.Event()

    def shutdown_request(self, request):
        super().shutdown_request(request)
        self.hung_up.set()


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(tls=None):
            site = stack.enter_context(Site())
            if tls:
                site.socket = tls.wrap_socket(site.socket, server_side=True)
            threading.Thread(target=site.serve_forever, args=(0.01,)).start()
            stack.callback(site.shutdown)
            return site

        yield start


@pytest.fixture
def client(serve):
    with calibrd.Client(serve().address) as opened:
        yield opened


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """Its file, and a server's context that presents it. It names 127.0.0.1 alone."""
    public, private = (tmp_path_factory.mktemp("tls") / name for name in ("certificate.pem", "key.pem"))
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", public, "-keyout", private], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(public, private)
    return str(public), context


@pytest.fixture
def environment(monkeypatch):
    """One with no proxy, in which this machine counts as another."""
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    monkeypatch.setattr(connections, "_LOOPBACK", ())
    return monkeypatch


def basic(pair):
    return f"Basic {b64encode(pair.encode()).decode()}"


def test_one_connection_serves_call_after_call_until_it_has_been_idle_for_long(client, monkeypatch, tmp_path):
    first = client.health().port
    client.rows("a", tmp_path / "streamed")
    assert client.health().port == first
    monkeypatch.setattr(connections, "_IDLE_SECONDS", 0)
    assert client.health().port != first


def test_a_connection_that_the_server_has_closed_is_not_used(serve):
    site = serve()
    with calibrd.Client(site.address, retries=0) as client:
        first = client.settings("last").port
        assert site.hung_up.wait(60)
        assert client.health().port != first


def test_threads_get_their_own_answers(client):
    names = [f"n{number}" for number in range(200)]
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(client.settings, names))
    assert [answer.target for answer in answers] == [f"/calibrators/{name}" for name in names]
    assert len({answer.port for answer in answers}) <= 8


def test_a_forked_child_leaves_its_parents_connection_alone(serve):
    code = """
import os, sys, calibrd
client = calibrd.Client(sys.argv[1])
port = client.health().port
if os.fork() == 0:
    sys.exit(client.health().port == port)
assert (os.wait()[1], client.health().port) == (0, port)
"""
    assert subprocess.run([sys.executable, "-c", code, serve().address]).returncode == 0


def test_silence_and_a_cut_answer_are_lost_connections_and_the_client_goes_on(serve, tmp_path):
    address = serve().address
    with calibrd.Client(address, timeout=0.05) as hasty, pytest.raises(calibrd.Unreachable, match="timed out"):
        hasty.settings("silent")
    with calibrd.Client(address) as client:
        for call in (lambda: client.settings("cut"), lambda: client.rows("cut", tmp_path / "rows.csv")):
            with pytest.raises(calibrd.Unreachable, match="may or may not"):
                call()
        assert list(tmp_path.iterdir()) == []
        with pytest.raises(calibrd.Unreachable, match=r"302.*did not come from calibrd"):
            client.settings("moved")
        assert client.health().target == "/healthz"


def test_a_refusal_is_heard_while_a_large_file_is_still_being_sent(client, tmp_path):
    (file := tmp_path / "rows.csv").write_bytes(b"0.5,1\n" * 5_000_000)
    with pytest.raises(calibrd.TooLarge, match="Send less"):
        client.fit("a", file)


def test_a_file_that_shrinks_is_blamed_and_not_waited_for(tmp_path):
    (file := tmp_path / "rows.csv").write_bytes(b"0.5,1\n" * 200_000)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        client = calibrd.Client(address, timeout=60, progress=lambda *_: file.write_bytes(b""))
        with ThreadPoolExecutor(1) as thread:
            sending = thread.submit(client.fit, "a", file)
            with listener.accept()[0] as connection:
                while connection.recv(2**16):
                    pass
    assert sending.exception().code == "bad_file"


def test_a_prefix_credentials_and_the_query_arrive_as_they_were_meant(serve):
    with calibrd.Client(f"http://me:p%40ss@{serve().address}/my café/") as client:
        seen = json.loads(client.export("a", table=False, model="a&b=ü +", type=["x", "y"], column=None))
        assert "p%40ss" not in repr(client)
        with pytest.raises(calibrd.BadData, match="cannot be sent in a URL"):
            client.export("a", model="\ud800")
    target = urlsplit(seen["target"])
    assert target.path == "/my%20caf%C3%A9/calibrators/a/versions/live/export"
    assert parse_qs(target.query) == {"format": ["json"], "table": ["false"], "model": ["a&b=ü +"], "type": ["x", "y"]}
    assert seen["headers"]["authorization"] == basic("me:p@ss")


@pytest.mark.parametrize("url", ["ftp://a", "http://", "http://me:secret@a:port", "http://[", "a b", "a\n", "a..b"])
def test_what_is_not_an_address_is_refused_and_not_shown(url):
    with pytest.raises(calibrd.BadData, match="must be a URL") as raised:
        calibrd.Client(url)
    assert "secret" not in str(raised.value)


def test_tls_needs_a_trusted_certificate_for_that_host(serve, certificate, monkeypatch):
    site = serve(certificate[1])
    with pytest.raises(calibrd.Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        calibrd.Client(f"https://{site.address}").health()
    monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    with pytest.raises(calibrd.Unreachable, match="mismatch"):
        calibrd.Client(f"https://localhost:{site.server_port}").health()
    with calibrd.Client(f"https://{site.address}") as client:
        assert client.health().port == client.health().port


def test_the_environments_proxy_is_used_unless_the_host_is_exempt(serve, environment):
    site, proxy = serve(), serve()
    environment.setenv("HTTP_PROXY", f"http://me:word@{proxy.address}")
    seen = calibrd.Client(site.address).health()
    assert (seen.target, seen.headers.host) == (f"http://{site.address}/healthz", site.address)
    assert seen.headers["proxy-authorization"] == basic("me:word")
    environment.setenv("NO_PROXY", "127.0.0.1")
    assert calibrd.Client(site.address).health().target == "/healthz"


def test_no_proxy_is_handed_what_is_meant_for_this_machine(serve, monkeypatch):
    monkeypatch.setenv("http_proxy", serve().address)
    monkeypatch.setenv("no_proxy", "")
    assert calibrd.Client(serve().address).health().target == "/healthz"


def test_tls_passes_through_a_proxy_which_alone_sees_its_password(serve, certificate, environment):
    site, proxy = serve(certificate[1]), serve()
    environment.setenv("SSL_CERT_FILE", certificate[0])
    environment.setenv("ALL_PROXY", f"http://me:word@{proxy.address}")
    seen = calibrd.Client(f"https://{site.address}", "key").health()
    assert (seen.target, seen.headers.authorization, proxy.tunnels) == ("/healthz", "Bearer key", [basic("me:word")])
    assert "proxy-authorization" not in seen.headers
    environment.setenv("ALL_PROXY", f"https://{proxy.address}")
    with pytest.raises(calibrd.BadData, match="must have an http:// address"):
        calibrd.Client(f"https://{site.address}")
