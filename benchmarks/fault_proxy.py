"""A TCP proxy on loopback that can stall, cut and refuse, to put in front of a store."""

import random
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Literal

Fault = Literal["stall", "cut", "refuse"]
CUT_SHARE = 0.3


class FaultProxy(ThreadingTCPServer):
    """A stalled request still arrives, late. A cut one may have been carried out."""

    daemon_threads, block_on_close, request_queue_size = True, False, 256

    def __init__(self, target_port: int, seed: int = 0) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.target_port, self.random = target_port, random.Random(seed)
        self.fault: Fault | None = None


class _Connection(BaseRequestHandler):
    server: FaultProxy

    def handle(self) -> None:
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.target_port)) as store,
        ):
            answers = threading.Thread(target=self._copy, args=[store, self.request], daemon=True)
            answers.start()
            self._copy(self.request, store)
            answers.join()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**16):
                while self.server.fault == "stall":
                    time.sleep(0.05)
                is_cut = self.server.fault == "cut" and self.server.random.random() < CUT_SHARE
                if is_cut or self.server.fault == "refuse":
                    sink.sendall(data[: len(data) // 2] * is_cut)
                    for end in (source, sink):  # With no lingering, closing sends a reset.
                        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    source.shutdown(socket.SHUT_RDWR)
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


@contextmanager
def fault_proxy(url: str, seed: int = 0) -> Iterator[FaultProxy]:
    with FaultProxy(int(url.rpartition(":")[2]), seed) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.fault = None
            proxy.shutdown()
