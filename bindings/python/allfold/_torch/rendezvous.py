"""Makes groups through PyTorch's store, on connections that they share."""

from __future__ import annotations

import os
import socket
from datetime import timedelta
from weakref import WeakValueDictionary

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from allfold import _log, _native
from allfold._errors import SettingError
from allfold._torch import store as stores

_CERTIFICATES = ("ALLFOLD_TLS_CERT", "GLOO_DEVICE_TRANSPORT_TCP_TLS_CERT")
_TRANSPORT = "GLOO_DEVICE_TRANSPORT"

# A device listens where its first group needs it to, and has one time limit for every rendezvous. So groups share
# one only if their settings and their routes to the store are the same.
_devices: WeakValueDictionary[object, _native.Device] = WeakValueDictionary()

if hasattr(os, "register_at_fork"):
    # A forked child can use nothing that its parent made.
    os.register_at_fork(after_in_child=_devices.clear)


class Meeting:
    """Where a group's ranks meet, and with what settings."""

    def __init__(self, store: Store, interface: str = "") -> None:
        self.store = store
        self._interface = interface
        self._variables = _variables() | ({"ALLFOLD_INTERFACE": interface} if interface else {})
        self._device: _native.Device | None = None

    def elsewhere(self, store: Store) -> Meeting:
        return Meeting(store, self._interface)

    def can_serve(self, other: Meeting) -> bool:
        """Whether the connections made here can serve ranks that were told to meet at `other`."""
        is_same_store = stores.server_of(self.store) is stores.server_of(other.store)
        return is_same_store and self._security() == other._security()

    def connect(self, rank: int, size: int, timeout: timedelta, prefix: str = "") -> _native.Group:
        """Meets the other ranks. Later groups share the device until `release`."""
        store = stores.adapt(PrefixStore(prefix, self.store) if prefix else self.store)
        variables = self._variables | {"ALLFOLD_TIMEOUT": f"{timeout.total_seconds():f}"}
        if _is_torchrun_s_world_on_one_host(self.store, rank, size):
            variables |= {"RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size)}
        _log.forward(variables)
        key = (frozenset(variables.items()), store.route())
        self._device = _devices[key] = _devices.get(key) or _native.Device(variables)
        return self._device.connect(store, rank, size)

    def release(self) -> None:
        self._device = None

    def _security(self) -> dict[str, str]:
        return {name: value for name, value in self._variables.items() if "TLS" in name or "SECRET" in name}


def address_of(host: str) -> str:
    return str(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][4][0])


def _variables() -> dict[str, str]:
    """Our settings and Gloo's. PyTorch has settled who meets where, whatever a launcher's variables say."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("ALLFOLD_", "GLOO_")) and name != "ALLFOLD_STORE" and value.strip()
    }
    transport = variables.get(_TRANSPORT, "")
    if "TLS" in transport.upper() and variables.keys().isdisjoint(_CERTIFICATES):
        raise SettingError(f'{_TRANSPORT}="{transport}" asks for TLS, which needs {" or ".join(_CERTIFICATES)}')
    return variables


def _is_torchrun_s_world_on_one_host(store: Store, rank: int, size: int) -> bool:
    """Such a group can listen on loopback alone. The variables say nothing about any other group."""
    server = stores.server_of(store)
    if dist.is_initialized() or not isinstance(server, TCPStore) or not dist.is_torchelastic_launched():
        return False
    facts = {"RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
    return all(
        os.environ.get(name) == str(fact)
        for name, fact in (facts | {"MASTER_ADDR": server.host, "MASTER_PORT": server.port}).items()
    )
