"""Makes groups through PyTorch's store, on connections that they share."""

import os
from weakref import WeakValueDictionary

from torch._C import _distributed_c10d as c10d

from allfold import _native
from allfold._torch.store import Store

_LAYOUT = ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")

# A device has one time limit for all its rendezvous, so there is one for each limit in use.
_devices: WeakValueDictionary[float, _native.Device] = WeakValueDictionary()


def connect(store: c10d.Store, rank: int, size: int, seconds: float) -> tuple[_native.Group, _native.Device]:
    """Meets the other ranks. Later groups share the device for as long as the caller holds it."""
    device = _devices.get(seconds) or _native.Device(_variables() | {"ALLFOLD_TIMEOUT": f"{seconds:f}"})
    _devices[seconds] = device
    return device.connect(Store(store), rank, size), device


def forget_devices() -> None:
    _devices.clear()


def _variables() -> dict[str, str]:
    """Our settings, and whether torchrun has put the whole job on this host.

    PyTorch has already settled who meets where, whatever else a launcher's variables say.
    """
    layout = _LAYOUT if all(os.environ.get(name) for name in _LAYOUT) else ()
    ours = [name for name in os.environ if name.startswith(("ALLFOLD_", "GLOO_")) and name != "ALLFOLD_STORE"]
    return {name: os.environ[name] for name in (*ours, *layout)}
