"""Many small requests: from many connections at once, or one after another beside heavier work."""

import selectors
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np

from benchmarks.speed.wire import Connection, Request


def send_from_many(port: int, requests: Sequence[bytes], connections: int) -> float:
    """Seconds until all are answered, each connection sending its next as soon as it has its JSON answer."""
    waiting, answered = list(requests), 0
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        links = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(connections)]
        start = time.perf_counter()
        for link in links:
            selector.register(link, selectors.EVENT_READ, bytearray())
            link.sendall(waiting.pop())
        while answered < len(requests):
            if not (ready := selector.select(timeout=60)):
                raise TimeoutError("The server stopped answering.")
            for key, _ in ready:
                answer = key.data
                answer += key.fileobj.recv(4096)
                if answer.endswith(b"}") or not answer:
                    if not answer.startswith(b"HTTP/1.1 200"):
                        raise RuntimeError(bytes(answer))
                    answer.clear()
                    answered += 1
                    if waiting:
                        key.fileobj.sendall(waiting.pop())
        return time.perf_counter() - start


def p99_beside(port: int, request: Request, work: Callable[[], object], seconds: float = 3) -> float:
    """Of a request sent every millisecond or so, while `work` is repeated for at least `seconds`."""

    def keep_working() -> None:
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            work()

    encoded, latencies = request.encode(), []
    with ThreadPoolExecutor(1) as threads, closing(Connection(port)) as connection:
        working = threads.submit(keep_working)
        while not working.done():
            start = time.perf_counter()
            connection.exchange(encoded)
            latencies.append(time.perf_counter() - start)
            time.sleep(0.001)
        working.result()
    return float(np.quantile(latencies, 0.99))
