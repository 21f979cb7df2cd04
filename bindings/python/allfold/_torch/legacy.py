"""The process group for PyTorch before 2.14, where Python cannot supply only a backend.

Those versions no longer change, which makes it safe to rely on their internals.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed import ProcessGroup

from allfold._torch.hooks import replace, when_imported
from allfold._torch.methods import COLLECTIVES, tensors_in
from allfold._torch.names import ALLFOLD
from allfold._torch.versions import OTHER_NAMES, VERSION, BackendBase, BackendOptions, c10d, calling_function_of_c10d

_ROUTED = [*COLLECTIVES, *OTHER_NAMES, "send", "recv", "recv_anysource", "monitored_barrier"]
"""The methods that go to the backend of their arguments' device."""


def _device_type(given: tuple[Any, ...], named: dict[str, Any]) -> str:
    values = [*given, *named.values()]
    for value in (*tensors_in(values), *values):
        if isinstance(device := getattr(value, "device", value), torch.device):
            return device.type
    return "cpu"


class Group(ProcessGroup):
    """Our `backend` for `devices`, and the backends of the group `rest` for any other."""

    def __init__(self, store: Store, backend: Any, devices: list[str], rest: Any = None) -> None:
        super().__init__(backend.rank(), backend.size())
        self._store, self._backend, self._devices = store, backend, devices
        self._name = self._description = ""
        self._rest = rest if rest and rest._device_types else None
        if rest and rest.bound_device_id:
            self.bound_device_id = rest.bound_device_id
        for name in _ROUTED:
            method = getattr(backend, name)
            method = _kept_alive(method) if VERSION < (2, 7) else method
            setattr(self, name, partial(_route, method, devices, self._rest, name) if self._rest else method)
        for device in self._rest._device_types if self._rest else ():
            # C++ calls some methods without looking for ours.
            other = rest._get_backend(device)
            kind = c10d.Backend.backend_type_map.get(other.name(), ProcessGroup.BackendType.CUSTOM)
            self._register_backend(device, kind, other)
            self._set_default_backend(kind)

    def getBackendName(self) -> str:
        return str(self._rest.name()) if self._rest else ALLFOLD

    def name(self) -> str:
        return str(self._rest.name() if self._rest else self._backend.asked_as)

    _get_backend_name = name

    def get_group_store(self) -> Store:
        return self._store

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name
        if self._rest:
            self._rest._set_group_name(name)

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
        if self._rest:
            self._rest._set_group_desc(description)

    @property
    def _device_types(self) -> list[torch.device]:
        return [*map(torch.device, self._devices), *(self._rest._device_types if self._rest else ())]

    def _get_backend(self, device: torch.device) -> Any:
        return self._backend if torch.device(device).type in self._devices else super()._get_backend(device)

    def _get_sequence_number_for_group(self) -> int:
        return int((self._rest or self._backend)._get_sequence_number_for_group())

    def _set_sequence_number_for_group(self) -> None:
        """Ours starts at 0 on every rank."""

    def _enable_collectives_timing(self) -> None:
        if self._rest:
            self._rest._enable_collectives_timing()

    def _has_hooks(self) -> bool:
        return bool(self._rest and self._rest._has_hooks())

    def set_timeout(self, timeout: timedelta) -> None:
        self._tell_all("set_timeout", timeout)

    def shutdown(self) -> None:
        self._tell_all("shutdown")

    def abort(self) -> None:
        self._tell_all("abort")

    def split_group(self, ranks: list[int], timeout: timedelta | None = None, **named: Any) -> Any:  # type: ignore[override]
        rest = self._rest.split_group(ranks, timeout, **named) if self._rest else None
        options = BackendOptions(ALLFOLD, timeout or self._backend.options._timeout)
        if not (backend := self._backend.split(self._store, ranks, options)):
            return None
        name = named.get("group_name") or f"{self._name}:split:{ranks}"
        group = Group(PrefixStore(f"{name}/", self._store), backend, self._devices, rest)
        group.setGroupName(name)
        group.setGroupDesc(named.get("group_desc") or f"{self._description}:split")
        return group

    def _tell_all(self, method: str, *given: object) -> None:
        for part in (self._backend, self._rest):
            if hasattr(part, method):
                getattr(part, method)(*given)


def _route(ours: Callable[..., Any], devices: list[str], rest: Any, name: str, *given: Any, **named: Any) -> Any:
    return (ours if _device_type(given, named) in devices else getattr(rest, name))(*given, **named)


def _kept_alive(method: Callable[..., Any]) -> Callable[..., Any]:
    """2.6 frees the Python half of a Work that only C++ holds. Waiting for the other half never ends."""

    def call(*given: object, **named: object) -> Any:
        work = method(*given, **named)
        if work and not calling_function_of_c10d():
            work.keep_until_claimed()
        return work

    return call


_assembled: WeakKeyDictionary[ProcessGroup, dict[str, Any]] = WeakKeyDictionary()
"""Our backends, by device, in groups that a program has put together by itself."""


def put_in_assembled(group: ProcessGroup, device: torch.device, backend: BackendBase) -> None:
    """C++ cannot hold our backend before 2.14, so only calls from Python find it in such a group."""
    _route_assembled()
    _assembled.setdefault(group, {})[device.type] = backend


@cache
def _route_assembled() -> None:
    def routed(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        def method(group: ProcessGroup, *given: Any, **named: Any) -> Any:
            backend = group in _assembled and _assembled[group].get(_device_type(given, named))
            if not backend:
                return original(group, *given, **named)
            return backend if name == "_get_backend" else getattr(backend, name)(*given, **named)

        return method

    for name in (*_ROUTED, "_get_backend", "shutdown", "abort", "set_timeout"):
        if hasattr(ProcessGroup, name):
            setattr(ProcessGroup, name, routed(name, getattr(ProcessGroup, name)))


def adapt_functions() -> None:
    """Opens to our groups the functions that these versions keep for groups of their own class or name."""
    replace("monitored_barrier", _monitored_barrier)
    replace("batch_isend_irecv", _batch_isend_irecv)
    replace("_set_pg_timeout", _set_pg_timeout)
    if hasattr(c10d, "_shutdown_backend"):
        replace("_shutdown_backend", _shutdown_backend)
    when_imported("torch._dynamo.variables.distributed", _show_groups_to_dynamo)


def _monitored_barrier(original: Any, group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> Any:
    if not isinstance(ours := group or dist.group.WORLD, Group):
        return original(group, timeout, wait_all_ranks)
    limit = timedelta(seconds=timeout) if isinstance(timeout, float) else timeout
    return ours._backend.monitored_barrier(limit, wait_all_ranks=wait_all_ranks)


def _batch_isend_irecv(original: Any, p2p_op_list: list[dist.P2POp]) -> Any:
    """NCCL can deadlock unless the batch is coalesced, which from 2.7 PyTorch does only in its own class."""
    c10d._check_p2p_op_list(p2p_op_list)
    group, device = p2p_op_list[0].group, p2p_op_list[0].tensor.device
    if VERSION < (2, 7) or not isinstance(group, Group) or not group._get_backend(device).supports_coalescing:
        return original(p2p_op_list)
    with c10d._coalescing_manager(group, device, async_ops=True) as manager:
        original(p2p_op_list)
    return manager.works


def _set_pg_timeout(original: Any, timeout: timedelta, group: Any = None) -> None:
    if isinstance(ours := group or dist.group.WORLD, Group):
        ours._backend.set_timeout(timeout)
        if not ours._rest:
            return
    original(timeout, group)


def _shutdown_backend(original: Any, group: ProcessGroup) -> None:
    original(group)
    if isinstance(group, Group):
        group._backend.shutdown()


def _show_groups_to_dynamo(module: Any) -> None:
    if variable := getattr(module, "ProcessGroupVariable", None):
        is_group = variable.is_process_group
        variable.is_process_group = staticmethod(lambda value: type(value) is Group or is_group(value))
