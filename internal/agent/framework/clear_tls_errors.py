"""Keeps one TLS connection's failure from ending the others of its thread.

OpenSSL must have an empty error queue before each read, write and handshake, and CPython does not see to that
(https://github.com/python/cpython/issues/148594). Since OpenSSL 3.4 a broken pipe stays in the queue, and is then
reported of whichever healthy connection next has to wait.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def patch() -> None:
    try:
        import ssl
    except ImportError:
        return
    scratch = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def after_clearing(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                scratch.load_verify_locations(cadata=b"\0")  # The cheapest error that empties the queue.
            except OSError:
                pass
            return method(*args, **kwargs)

        return call

    for name in ("read", "write", "send", "do_handshake"):
        setattr(ssl.SSLSocket, name, after_clearing(getattr(ssl.SSLSocket, name)))


patch()
