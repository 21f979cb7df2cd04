"""What takes the place of the class `ProcessGroupGloo`, and how to reach the real one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C import _distributed_c10d as native
from torch._C._distributed_c10d import Store

from allfold._errors import Error
from allfold._torch import rendezvous
from allfold._torch.backend import Backend
from allfold._torch.names import GLOO
from allfold._torch.versions import BackendOptions, c10d

_REAL: Any = getattr(native, "ProcessGroupGloo", None)


class _AnyGloo(type(Backend)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        """Programs use the class to ask whether a group's backend is Gloo's."""
        if cls is not ProcessGroupGloo:
            return bool(super().__instancecheck__(instance))
        return instance.asked_as == GLOO if isinstance(instance, Backend) else isinstance(instance, _REAL or ())


class ProcessGroupGloo(Backend, metaclass=_AnyGloo):
    """Our backend, with the constructors of Gloo's."""

    @dataclass(frozen=True)
    class Device:
        interface: str | None = None

    class _Options(BackendOptions):
        def __init__(self) -> None:
            super().__init__(GLOO, dist.default_pg_timeout)
            self._devices: list[ProcessGroupGloo.Device] = []
            self._threads = 2

    def __init__(
        self,
        store: Store,
        rank: int,
        size: int,
        timeout: timedelta | BackendOptions = dist.default_pg_timeout,
        enable_reconfigure: bool = False,
        *,
        options: BackendOptions | None = None,
    ) -> None:
        given = options or timeout
        limit = given if isinstance(given, timedelta) else given._timeout
        interfaces = [device.interface for device in getattr(given, "_devices", ()) if device.interface]
        meeting = rendezvous.Meeting(store, ",".join(interfaces))
        waits = enable_reconfigure or getattr(given, "enable_reconfigure", False)
        super().__init__(GLOO, rank, size, limit, meeting, None if waits else meeting.connect(rank, size, limit))

    @staticmethod
    def create_device(hostname: str = "", interface: str = "", lazy_init: bool | None = None) -> Device:
        if not hostname and not interface:
            raise ValueError("create_device needs a `hostname` or an `interface`")
        return ProcessGroupGloo.Device(rendezvous.address_of(hostname) if hostname else interface)

    @staticmethod
    def create_default_device(lazy_init: bool | None = None) -> Device:
        return ProcessGroupGloo.Device()


def replace_class() -> None:
    for module in (native, c10d, dist):
        module.ProcessGroupGloo = ProcessGroupGloo  # type: ignore[union-attr]


@contextmanager
def real_class() -> Iterator[None]:
    """Lets PyTorch make Gloo's own groups for a while."""
    before, c10d.ProcessGroupGloo = getattr(c10d, "ProcessGroupGloo", None), _REAL
    try:
        yield
    finally:
        c10d.ProcessGroupGloo = before


def create_real(group: object, options: object) -> object:
    if not _REAL:
        raise Error("this PyTorch was built without Gloo")
    with real_class():
        return c10d._create_gloo_process_group(group, options)
