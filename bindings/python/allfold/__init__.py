"""Collective operations for CPUs, on any array with the buffer protocol or DLPack.

PyTorch needs no import of this package: `torch.distributed.init_process_group("allfold")` finds it.
"""

from allfold import _exit, _native
from allfold._context import Context, Nonblocking, Shrunk
from allfold._diagnostics import CallRecord, CallStatus, GroupStatus, RankStatus, Traffic
from allfold._errors import (
    AbortedError,
    CancelledError,
    ClosedError,
    Error,
    EvictedError,
    LimitError,
    MessageSizeError,
    MismatchError,
    NoMajorityError,
    OperatingSystemError,
    Peer,
    PeerLostError,
    RefusedError,
    RendezvousError,
    SettingError,
    StoreError,
    TimedOutError,
    UnfinishedError,
    UnreachableError,
)
from allfold._native import Message, Reduction, View
from allfold._request import Received, Request, wait_any
from allfold._window import NonblockingWindow, Window

# Every exit handler may log or reduce, which calls back into Python from the library's threads.
_exit.after_exit_handlers(_native.end_callbacks)

__version__ = _native.VERSION

__all__ = [
    "AbortedError",
    "CallRecord",
    "CallStatus",
    "CancelledError",
    "ClosedError",
    "Context",
    "Error",
    "EvictedError",
    "GroupStatus",
    "LimitError",
    "Message",
    "MessageSizeError",
    "MismatchError",
    "NoMajorityError",
    "Nonblocking",
    "NonblockingWindow",
    "OperatingSystemError",
    "Peer",
    "PeerLostError",
    "RankStatus",
    "Received",
    "Reduction",
    "RefusedError",
    "RendezvousError",
    "Request",
    "SettingError",
    "Shrunk",
    "StoreError",
    "TimedOutError",
    "Traffic",
    "UnfinishedError",
    "UnreachableError",
    "View",
    "Window",
    "wait_any",
]
