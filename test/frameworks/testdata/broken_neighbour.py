"""Breaks the pipe of one TLS connection, and then reads from another that is idle."""

import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor


def connect() -> tuple[ssl.SSLSocket, ssl.SSLSocket]:
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    server.load_cert_chain(os.environ["DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT"])
    client.load_verify_locations(os.environ["DASK_DISTRIBUTED__COMM__TLS__CA_FILE"])
    client.check_hostname = False
    near, far = socket.socketpair()
    with ThreadPoolExecutor() as pool:
        peer = pool.submit(client.wrap_socket, far)
        return server.wrap_socket(near, server_side=True), peer.result()


if __name__ == "__main__":
    (idle, idle_peer), (broken, broken_peer) = connect(), connect()
    idle.setblocking(False)
    broken_peer.close()
    for name, use in ("broken", lambda: broken.send(b"x")), ("idle", lambda: idle.recv(1)):
        try:
            use()
        except OSError as error:
            print(name, type(error).__name__)
