"""Connects to the job's own scheduler with the job's certificate, and then with none."""

import ssl

from distributed import Client, Security

with Client() as client:
    print("with the certificate:", client.submit(pow, 2, 2).result())


class Anonymous(Security):
    def get_connection_args(self, role: str) -> dict[str, object]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return {"ssl_context": context}


try:
    Client(security=Anonymous(), timeout=2)
except OSError:
    print("without: refused")
