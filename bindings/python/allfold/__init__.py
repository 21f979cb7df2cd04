"""Collective operations for CPUs, on any array with the buffer protocol or DLPack.

PyTorch needs no import of this package: `torch.distributed.init_process_group("allfold")` finds it.
"""

from allfold import _native
from allfold._context import Context, Nonblocking, Shrunk
from allfold._errors import (
    AbortedError,
    CancelledError,
    ClosedError,
    Error,
    EvictedError,
    MessageSizeError,
    MismatchError,
    NoMajorityError,
    PeerLostError,
    RefusedError,
    RendezvousError,
    SettingError,
    StoreError,
    TimedOutError,
    UnfinishedError,
    UnreachableError,
)
from allfold._native import Reduction, View
from allfold._request import Received, Request

__version__ = _native.VERSION

__all__ = [
    "AbortedError",
    "CancelledError",
    "ClosedError",
    "Context",
    "Error",
    "EvictedError",
    "MessageSizeError",
    "MismatchError",
    "NoMajorityError",
    "Nonblocking",
    "PeerLostError",
    "Received",
    "Reduction",
    "RefusedError",
    "RendezvousError",
    "Request",
    "SettingError",
    "Shrunk",
    "StoreError",
    "TimedOutError",
    "UnfinishedError",
    "UnreachableError",
    "View",
]
