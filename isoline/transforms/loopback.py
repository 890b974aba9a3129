"""Keep a local run's ports off the network."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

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

    with mock.patch.object(grpc, "server", local_server):
        yield
