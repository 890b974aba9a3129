"""Keep a local run's ports off the network. Beam has no setting for that, so this wraps gRPC's server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc


@contextmanager
def loopback_only() -> Iterator[None]:
    """With worker processes, FnApiRunner would listen on every interface, with no authentication."""
    make_server = grpc.server

    def local_server(*args: Any, **kwargs: Any) -> grpc.Server:
        server = make_server(*args, **kwargs)
        listen = server.add_insecure_port
        server.add_insecure_port = lambda address: listen(address.replace("[::]:", "localhost:"))
        return server

    grpc.server = local_server
    try:
        yield
    finally:
        grpc.server = make_server
