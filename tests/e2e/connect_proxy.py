"""An HTTP proxy on loopback that tunnels to one port there, whatever host it is asked for."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.requests.append(self.request.recv(65536).decode())
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other_end = {self.request: target, target: self.request}
            while data := (source := select.select(other_end, [], [])[0][0]).recv(65536):
                other_end[source].sendall(data)


@contextmanager
def proxy_to(target_port):
    """It has its `address`, and the text of its `requests`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.block_on_close = True, False
        server.target_port, server.requests = target_port, []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
