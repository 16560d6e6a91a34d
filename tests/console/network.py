"""A proxy between the browser and a real server, which can hold, fail or cut chosen requests."""

import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

_WATCHER = b"""
const tell = (text) => fetch("/trouble", { method: "POST", body: String(text) });
addEventListener("error", (x) => tell(x.error?.stack ?? x.message));
addEventListener("unhandledrejection", (x) => tell(`${x.reason} ${x.reason?.stack}`));
addEventListener("securitypolicyviolation", (x) => tell(`${x.violatedDirective} ${x.blockedURI}`));
"""


@dataclass
class Fault:
    pattern: str
    kind: str
    times: float
    hit: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)


class Network(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = httpx.Client(base_url=upstream, trust_env=False, timeout=300)
        self.faults, self.requests, self.troubles = [], [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @contextmanager
    def fault(self, pattern, kind, times=float("inf")):
        """`pattern` is like "GET /path". `hold` delays the answer, `fail` gives 500, `cut` none."""
        self.faults.append(fault := Fault(pattern, kind, times))
        try:
            yield fault.hit
        finally:
            self.faults.remove(fault)
            fault.ended.set()

    def sent(self, pattern):
        return [line for line in self.requests if re.search(pattern, line)]


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        network, line = self.server, f"{self.command} {self.path}"
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path == "/trouble":
            network.troubles.append(body.decode())
        if self.path in ("/trouble", "/watcher.js"):
            return self._send(200, {"content-type": "text/javascript"}, _WATCHER)
        network.requests.append(line)
        fault = next((x for x in network.faults if x.times and re.search(x.pattern, line)), None)
        if fault:
            fault.times -= 1
        if fault and fault.kind != "hold":
            fault.hit.set()
            error = b'{"error": "The disk is on fire."}'
            return fault.kind == "cut" or self._send(
                500, {"content-type": "application/json"}, error
            )
        headers = {x: y for x, y in self.headers.items() if not x.lower().startswith("if-")}
        answer = network.upstream.request(self.command, self.path, content=body, headers=headers)
        if fault:
            fault.hit.set()
            fault.ended.wait()
        content = answer.content.replace(
            b"</title>", b'</title><script src="/watcher.js"></script>'
        )
        kept = ("content-type", "content-security-policy", "cache-control")
        headers = {x: answer.headers[x] for x in kept if x in answer.headers}
        return self._send(answer.status_code, headers, content)

    def _send(self, status, headers, content):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {**headers, "content-length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _answer

    def log_message(self, *_):
        pass
