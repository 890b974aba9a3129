"""Stand-ins on loopback for a pager and for Prometheus's range queries."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import orjson


class Server:
    """Answers with each of `script` in turn, as (status, body, headers), and then with `answer`."""

    def __init__(self, tls=None):
        self.script, self.requests, self.is_down = [], [], False
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                server.requests.append(self)
                if server.is_down:
                    return
                status, content, *more = server.script.pop(0) if server.script else server.answer(self, body)
                self.send_response(status)
                for name, value in dict(*more).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content if isinstance(content, bytes) else orjson.dumps(content))

            def do_POST(self):
                self.do_GET()

            def log_message(self, *words):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


class Receiver(Server):
    """Keeps what it has accepted."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.received = []

    def answer(self, request, body):
        self.received.append(orjson.loads(body))
        return 200, b"ok"


class Prometheus(Server):
    """`series` has pairs of labels and a function from a time to a value, or to None for no sample."""

    def __init__(self, series, most_samples=10**9):
        super().__init__()
        self.series, self.most_samples, self.warnings, self.failing = series, most_samples, [], set()

    def answer(self, request, body):
        query = dict(parse_qsl(urlsplit(request.path).query))
        times = range(int(query["start"]), int(query["end"]) + 1, int(query["step"]))
        if len(times) > 11_000:
            return 400, {"status": "error", "error": "exceeded maximum resolution of 11,000 points"}
        if len(times) * len(self.series) > self.most_samples:
            return 422, {"status": "error", "error": "query processing would load too many samples"}
        if self.failing.intersection(times):
            return 422, {"status": "error", "error": "many-to-many matching not allowed"}
        result = [
            {"metric": labels, "values": values}
            for labels, read in self.series
            if (values := [[time, str(value)] for time in times if (value := read(time)) is not None])
        ]
        data = {"resultType": "matrix", "result": result}
        return 200, {"status": "success", "data": data, "warnings": self.warnings}
