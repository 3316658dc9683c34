"""Small servers on loopback, for tests that compare what two clients send."""

import json
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler


class Server(socketserver.ThreadingTCPServer):
    daemon_threads, block_on_close, request_queue_size = True, False, 64

    def finish_request(self, request, address):
        # A client that distrusts us hangs up in the handshake.
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) if self.tls else request as stream:
            super().finish_request(stream, address)


class JsonHandler(BaseHTTPRequestHandler):
    def body(self):
        return json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")

    def reply(self, status, body, headers=None):
        content = json.dumps(body).encode()
        self.send_response(status)
        for header in {"Content-Type": "application/json", "Content-Length": len(content), **(headers or {})}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving(handler, tls=None, **attributes):
    """The server has those attributes, its `port` and `address`, and a list `seen` for the handler to fill."""
    with Server(("127.0.0.1", 0), handler) as server:
        port = server.server_address[1]
        vars(server).update(attributes, tls=tls, seen=[], port=port, address=f"127.0.0.1:{port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
