"""PyTorch's store, with the methods that the rendezvous calls."""

import ipaddress
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from torch._C import _distributed_c10d as c10d

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.1
_NEVER_STORED = b"allfold: no such key"
_PROBE = "allfold/probe"
_LONGEST_WRITE_SECONDS = 30.0
_OWN_HOST_NAME = "127.0.1.1"
"""The address by which the rendezvous knows a store that other hosts reach under this host's name."""


def server_of(store: c10d.Store) -> c10d.Store:
    """The store without its prefixes."""
    while isinstance(store, c10d.PrefixStore):
        store = store.underlying_store
    return store


def adapt(store: c10d.Store) -> "Store":
    if type(server_of(store)) not in (c10d.TCPStore, c10d.FileStore):
        try:
            Store(store).get(_PROBE)
            store.delete_key(_PROBE)
        except (RuntimeError, AttributeError):
            return BasicStore(store)
    return Store(store)


class Store:
    def __init__(self, store: c10d.Store) -> None:
        self._store, self._server = store, server_of(store)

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
        while keys := [key for key in keys if not self._has(key)]:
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
        return self._has(key) and self._store.delete_key(key)

    def _has(self, key: str) -> bool:
        return self._store.check([key])


class BasicStore(Store):
    """For a store that cannot compare and set, or delete. It needs only `set`, `get`, `add` and `check`.

    A key's values are kept as numbered versions. `add` decides who may write the next one, and counts those written.
    A version starts with a byte that is 0 if the key was deleted. Counters are used as they are, and never deleted.
    """

    def set(self, key: str, value: bytes) -> None:
        self._update(key, lambda _: value)

    def get(self, key: str) -> bytes | None:
        return self._latest(key)[1]

    def compare_set(self, key: str, expected: bytes, desired: bytes) -> bytes:
        before = self._update(key, lambda value: desired if (value or b"") == expected else value)
        if (before or b"") == expected:
            return desired
        return expected if before is None else before

    def delete(self, key: str) -> bool:
        return self._update(key, lambda _: None) is not None

    def _has(self, key: str) -> bool:
        return self.get(key) is not None

    def _latest(self, key: str) -> tuple[int, bytes | None]:
        version = self._store.add(f"{key}.versions", 0)
        record = self._store.get(f"{key}.{version}") if version else b"0"
        return version, None if record == b"0" else record[1:]

    def _update(self, key: str, change: Callable[[bytes | None], bytes | None]) -> bytes | None:
        """Atomically replaces the value by `change(value)`, and returns the old one."""
        deadline = time.monotonic() + _LONGEST_WRITE_SECONDS
        while time.monotonic() < deadline:
            version, old = self._latest(key)
            if (new := change(old)) == old:
                return old
            if self._store.add(f"{key}.{version + 1}.writers", 1) == 1:
                super().set(f"{key}.{version + 1}", b"0" if new is None else b"1" + new)
                self._store.add(f"{key}.versions", 1)
                return old
            time.sleep(_SHORTEST_PAUSE)
        raise TimeoutError(f"another process began to write the key {key!r}, and never finished")


def _is_localhost(host: str) -> bool:
    return "localhost" in host.lower().split(".")
