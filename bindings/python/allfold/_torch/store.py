"""PyTorch's store, with the methods that the rendezvous calls."""

import ipaddress
import socket
import time
from contextlib import suppress

from torch._C import _distributed_c10d as c10d

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.1
_NEVER_STORED = b"allfold: no such key"
_OWN_HOST_NAME = "127.0.1.1"
"""The address by which the rendezvous knows a store that other hosts reach under this host's name."""


class Store:
    def __init__(self, store: c10d.Store) -> None:
        self._store = store
        while isinstance(store, c10d.PrefixStore):
            store = store.underlying_store
        self._server = store

    def __str__(self) -> str:
        return f"{type(self._server).__name__} of PyTorch"

    def route(self) -> tuple[str, str] | None:
        """This host's address on its way to the store, and the store's."""
        if not isinstance(self._server, c10d.TCPStore):
            return None
        host = self._server.host
        for family, kind, _, _, address in socket.getaddrinfo(host, self._server.port, type=socket.SOCK_DGRAM):
            # Connecting a datagram socket only looks up the route.
            with suppress(OSError), socket.socket(family, kind) as probe:
                probe.connect(address)
                local, server = (str(end[0]).partition("%")[0] for end in (probe.getsockname(), address))
                is_own_name = ipaddress.ip_address(server).is_loopback and host != server and not _is_localhost(host)
                return local, _OWN_HOST_NAME if is_own_name else server
        return None

    def set(self, key: str, value: bytes) -> None:
        self._store.set(key, value)  # type: ignore[arg-type]

    def get(self, key: str) -> bytes | None:
        # PyTorch's `get` blocks on a missing key, and a `check` first would race with its deletion.
        value = self.compare_set(key, _NEVER_STORED, _NEVER_STORED)
        return None if value == _NEVER_STORED else value

    def wait(self, keys: list[str], seconds: float) -> list[str]:
        """Returns the keys that are still missing. PyTorch's `wait` logs each timeout, and ignores Ctrl-C."""
        began = time.monotonic()
        while keys := [key for key in keys if not self._store.check([key])]:
            waited = time.monotonic() - began
            if waited >= seconds:
                break
            time.sleep(min(_SHORTEST_PAUSE + waited / 4, _LONGEST_PAUSE, seconds - waited))
        return keys

    def add(self, key: str, amount: int) -> int:
        return self._store.add(key, amount)

    def compare_set(self, key: str, expected: bytes, desired: bytes) -> bytes:
        return self._store.compare_set(key, expected, desired)  # type: ignore[arg-type]

    def delete(self, key: str) -> bool:
        # A FileStore says that it has deleted any key at all.
        return self._store.check([key]) and self._store.delete_key(key)


def _is_localhost(host: str) -> bool:
    return "localhost" in host.lower().split(".")
