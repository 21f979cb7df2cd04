"""Everything that differs between the versions of PyTorch.

From 2.14 a backend can be written in Python, and PyTorch puts it in a process group. Before that, Python can only
supply a whole process group, so `Group` stands in front of the backend. Those versions no longer change, which
makes it safe to rely on their internals.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from datetime import timedelta
from functools import cache, partial
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch

from allfold._errors import Error

VERSION = tuple(map(int, torch.__version__.split(".")[:2]))
if VERSION < (2, 6):
    raise Error(f"allfold needs PyTorch 2.6 or later, and this is {torch.__version__}")

import torch.distributed as dist
from torch._C import _distributed_c10d as native
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed import ProcessGroup, distributed_c10d

from allfold._torch.hooks import replace, when_imported, wrap
from allfold._torch.methods import COLLECTIVES, Options, tensors_in
from allfold._torch.names import ALLFOLD, DEVICES, GLOO, REAL_GLOO

c10d: Any = distributed_c10d
"""PyTorch's module, for the names that only some versions have."""

HAS_PYTHON_BACKENDS = VERSION >= (2, 14)
CAN_SPLIT = hasattr(ProcessGroup, "split_group")

OTHER_NAMES = {
    "_allgather_base": "all_gather_single",
    "allgather_into_tensor_coalesced": "all_gather_single_coalesced",
    "gather_into_tensor": "gather_single",
    "_reduce_scatter_base": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_single_coalesced",
    "alltoall_base": "all_to_all_single",
    "_start_coalescing": "start_coalescing",
    "_end_coalescing": "end_coalescing",
    "_set_default_timeout": "set_timeout",
}
"""What some versions call the backend's methods."""

HIDDEN_WORK_METHODS = ["is_success", "exception", "_get_op_type", "_get_sequence_number", "timeout"]
"""Those that PyTorch's wrapper around a Work does not pass on."""
if VERSION < (2, 16):
    HIDDEN_WORK_METHODS += ["is_completed", "result", "source_rank", "_source_rank", "get_future_result"]

if TYPE_CHECKING or HAS_PYTHON_BACKENDS:

    class BackendBase(native.Backend):
        pass

    BackendOptions = native.Backend.Options
else:

    class BackendBase:
        def __init__(self, rank, size):
            pass

        def supports_tensor_alloc(self, device):
            return False

    class BackendOptions:
        def __init__(self, backend, timeout):
            self.backend, self._timeout = backend, timeout


class _Finished(dist.Work):
    def wait(self, timeout: object = None) -> bool:
        return True


FINISHED: dist.Work = native.FakeWork() if HAS_PYTHON_BACKENDS else _Finished()
"""For a caller that only waits for its work. From 2.14 it is PyTorch's own, which calls no Python."""


def blocks(options: Options) -> bool:
    """Whether the caller that gave these options waits at once."""
    if VERSION >= (2, 8):
        return not options.asyncOp
    # Here only the function in `torch.distributed` knows.
    frame = _calling_function_of_c10d()
    return frame is not None and not frame.f_locals.get("async_op", True)


def _calling_function_of_c10d() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame if frame and frame.f_globals is vars(c10d) else None


def backends_of_new_group() -> set[str]:
    """Their names, if the caller is PyTorch making a group. No version tells a backend what else the group has."""
    frame = _calling_function_of_c10d()
    config = frame.f_locals.get("backend_config") if frame else None
    return set(config.get_device_backend_map().values()) if isinstance(config, c10d.BackendConfig) else set()


def premultiplier(op: dist.ReduceOp) -> float:
    return float(op.__getstate__()[1])  # type: ignore[index]


def unwrapped(backend: Any) -> Any:
    """The backend inside the wrapper of `TORCH_DISTRIBUTED_DEBUG=DETAIL`."""
    return getattr(backend, "wrapped_pg", backend)


# Registering a backend, and making its groups

_plugins: dict[str, str] = {}
"""Before 2.14, the plug-in that serves each of our names."""


def register(name: str, create: Callable[..., Any]) -> None:
    """`create(name, group, options)` makes a backend."""
    if HAS_PYTHON_BACKENDS:
        # The backend's type stays CUSTOM. DDP would cast one of type GLOO to Gloo's class, and crash.
        dist.Backend.register_backend(name, partial(create, name), extended_api=True, devices=list(DEVICES))
        return

    def create_group(group: Any, options: object) -> Group:
        # PyTorch drops the group that it has begun, which by now has the backends of the other devices.
        helper = sys._getframe(1).f_locals
        backends = helper["backend_config"].get_device_backend_map()
        devices = [device for device, plugin in backends.items() if plugin in _plugins.values()]
        return Group(helper["prefix_store"], create(name, group, options), devices, helper["pg"])

    _plugins[name] = name if name == ALLFOLD else f"{ALLFOLD}_{name}"
    dist.Backend.register_backend(_plugins[name], create_group, extended_api=True, devices=list(DEVICES))


def register_real_gloo(create: Callable[..., Any]) -> None:
    kind: dict[str, Any] = {"_backend_type": ProcessGroup.BackendType.GLOO} if HAS_PYTHON_BACKENDS else {}
    dist.Backend.register_backend(REAL_GLOO, create, extended_api=True, devices=list(DEVICES), **kind)


def make_group(helper: Callable[..., Any], *given: object, **named: object) -> object:
    """Calls PyTorch's `helper` with our plug-ins last, since it stops at the first that returns a whole group."""
    call = inspect.signature(helper).bind(*given, **named)
    asked = call.arguments["backend"]
    config = c10d.BackendConfig(asked)
    backends = sorted(config.get_device_backend_map().items(), key=lambda pair: pair[1] in _plugins)
    if any(name in _plugins for _, name in backends):
        asked_instead = ",".join(f"{device}:{_plugins.get(name, name)}" for device, name in backends)
    else:
        asked_instead = asked
    call.arguments["backend"] = asked_instead.replace(REAL_GLOO, GLOO)
    known = set(c10d._world.pg_map)
    group, store = helper(*call.args, **call.kwargs)
    if isinstance(group, ProcessGroup) and group not in known:
        c10d._world.pg_map[group], c10d._world.pg_backend_config[group] = (asked, store), str(config)
    return group, store


def group_around(store: Store, backend: Any) -> ProcessGroup:
    if not HAS_PYTHON_BACKENDS:
        return Group(store, backend, list(DEVICES))
    group = ProcessGroup(store, backend.rank(), backend.size())
    put_in(group, backend)
    return group


def put_in(group: ProcessGroup, backend: Any) -> None:
    group._set_default_backend(ProcessGroup.BackendType.CUSTOM)
    for device in DEVICES:
        group._register_backend(torch.device(device), ProcessGroup.BackendType.CUSTOM, backend)


# The process group, before 2.14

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
        if work and not _calling_function_of_c10d():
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
    if HAS_PYTHON_BACKENDS:
        if VERSION < (2, 16):
            for name in ("gather_single", "gather_into_tensor"):
                wrap(ProcessGroup, name, _gather_single)
        return
    replace("monitored_barrier", _monitored_barrier)
    replace("batch_isend_irecv", _batch_isend_irecv)
    replace("_set_pg_timeout", _set_pg_timeout)
    if hasattr(c10d, "_shutdown_backend"):
        replace("_shutdown_backend", _shutdown_backend)
    when_imported("torch._dynamo.variables.distributed", _show_groups_to_dynamo)


def _gather_single(original: Any, group: ProcessGroup, output: Any, input: Any, *given: Any, **named: Any) -> Any:
    """C++ does not yet pass this call on to Python."""
    backend = unwrapped(group._get_backend(input.device)) if group._device_types else None
    method = backend.gather_single if isinstance(backend, BackendBase) else partial(original, group)  # type: ignore[attr-defined]
    return method(output, input, *given, **named)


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


# torch.compile


def _show_groups_to_dynamo(module: Any) -> None:
    if variable := getattr(module, "ProcessGroupVariable", None):
        is_group = variable.is_process_group
        variable.is_process_group = staticmethod(lambda value: type(value) is Group or is_group(value))


def never_compile(code: CodeType) -> None:
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
    else:
        frames.skip_code(code)
