"""Lets operator-sdk run on a cluster with no route out.

It always reads its index image's labels from quay.io, over TLS, whatever its flags say. This proxy
answers for that host from the cluster's plain registry.
"""

import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from select import select

from olmkit.engine.pki import KeyPair

SDK_FLAGS = ["--decompression-image", "quay.io/operator-framework/opm:latest"]


@contextmanager
def quay_stand_in(registry, folder):
    """The environment in which operator-sdk finds quay.io's images in `registry`."""
    authority, trusted, pair = KeyPair.authority("test"), folder / "ca.pem", folder / "quay.pem"
    trusted.write_bytes(authority.certificate_pem)
    pair.write_bytes(authority.issue("quay.io", hosts=("quay.io",)).pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pair)

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with (
                suppress(OSError),
                tls.wrap_socket(self.connection, server_side=True) as near,
                socket.create_connection(tuple(registry.split(":"))) as far,
            ):
                while data := (ready := select([near, far], [], [])[0][0]).recv(1 << 16):
                    (far if ready is near else near).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            proxy = f"http://127.0.0.1:{server.server_address[1]}"
            yield {"HTTPS_PROXY": proxy, "SSL_CERT_FILE": str(trusted)}
        finally:
            server.shutdown()
