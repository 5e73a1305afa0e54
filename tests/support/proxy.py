"""An HTTP CONNECT proxy on loopback."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

from fedra.runtime.settings import split_address


@contextmanager
def connect_proxy(routes):
    """Yields its URL and the list of requested addresses. It leads only where `routes` says."""
    requested = []

    class Handler(StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            requested.append(target := self.rfile.readline().split()[1].decode())
            while self.rfile.readline().strip():
                pass
            if target not in routes:
                self.wfile.write(b"HTTP/1.0 403 Forbidden\r\n\r\n")
                return
            with socket.create_connection(split_address(routes[target])) as upstream, suppress(OSError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
                other = {self.request: upstream, upstream: self.request}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[source].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", requested
        server.shutdown()
