"""Changes to PyTorch, where it gives a backend written in Python no other way to behave as Gloo does.

Each leaves other backends as they were. None is made in a process that does not use ours.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import BuiltinCommHookType, PrefixStore
from torch.distributed import ProcessGroup
from torch.nn.parallel import DistributedDataParallel

from allfold._torch import legacy, registration, versions
from allfold._torch.hooks import replace, wrap
from allfold._torch.names import ALLFOLD, GLOO
from allfold._torch.work import Work

_GLOO_TYPE, _CUSTOM_TYPE = ProcessGroup.BackendType.GLOO, ProcessGroup.BackendType.CUSTOM


def backend_of(group: Any) -> Any:
    """Our backend in a process group, if it has one."""
    backends = (versions.unwrapped(group._get_backend(device)) for device in group._device_types)
    return next((backend for backend in backends if isinstance(backend, versions.BackendBase)), None)


@cache
def apply() -> None:
    if hasattr(dist, "shrink_group"):
        replace("_create_shrunk_process_group", _create_shrunk_group)
    wrap(ProcessGroup, "_register_backend", _register_backend)
    wrap(DistributedDataParallel, "_register_builtin_comm_hook", _register_builtin_comm_hook)
    if versions.HAS_PYTHON_BACKENDS:
        wrap(ProcessGroup, "_set_default_backend", _set_default_backend)
        for name in versions.HIDDEN_WORK_METHODS:
            _forward_to_our_work(name)
        if versions.VERSION < (2, 16):
            for name in ("gather_single", "gather_into_tensor"):
                wrap(ProcessGroup, name, _gather_single)
    else:
        legacy.adapt_functions()


def report_gloo_s_name() -> None:
    """PyTorch calls the group of any backend written in Python "custom"."""

    def name(original: Callable[[ProcessGroup], str], group: ProcessGroup) -> str:
        answer = original(group)
        return GLOO if answer == "custom" and getattr(backend_of(group), "asked_as", None) == GLOO else answer

    for method in ("name", "_get_backend_name"):
        wrap(ProcessGroup, method, name)


def _forward_to_our_work(name: str) -> None:
    """Makes a method of PyTorch's wrapper around a Work reach ours."""
    original, ours = getattr(dist.Work, name), getattr(Work, name)
    is_property = isinstance(original, property)

    def method(work: dist.Work) -> Any:
        inner = Work.inside(work)
        chosen = ours if inner else original
        return (chosen.fget if is_property else chosen)(inner or work)

    setattr(dist.Work, name, property(method) if is_property else method)


def _gather_single(original: Any, group: ProcessGroup, output: Any, input: Any, *given: Any, **named: Any) -> Any:
    """C++ does not yet pass this call on to Python."""
    backend = versions.unwrapped(group._get_backend(input.device)) if group._device_types else None
    method = backend.gather_single if isinstance(backend, versions.BackendBase) else partial(original, group)  # type: ignore[attr-defined]
    return method(output, input, *given, **named)


# DDP casts a backend of type GLOO to Gloo's class, and crashes. So ours never gets that type, even from a program
# that has made it by `ProcessGroupGloo(...)`.


def _register_backend(original: Any, group: Any, device: torch.device, backend_type: Any, backend: Any = None) -> None:
    if not isinstance(versions.unwrapped(backend), versions.BackendBase):
        original(group, device, backend_type, backend)
    elif versions.HAS_PYTHON_BACKENDS:
        original(group, device, _unused_type(), backend)
        if backend_type == _GLOO_TYPE and group.name() == GLOO:
            group._set_default_backend(_CUSTOM_TYPE)
    else:
        legacy.put_in_assembled(group, device, backend)


def _unused_type() -> ProcessGroup.BackendType:
    """A group keeps one backend of each type, and those of most accelerators have the type CUSTOM, as ours has."""
    others = versions.backends_of_new_group() - {ALLFOLD, GLOO}
    is_taken = any(dist.Backend.backend_type_map.get(name) == _CUSTOM_TYPE for name in others)
    return ProcessGroup.BackendType.UNDEFINED if is_taken else _CUSTOM_TYPE


def _set_default_backend(original: Any, group: ProcessGroup, backend_type: Any) -> None:
    original(group, _CUSTOM_TYPE if backend_type == _GLOO_TYPE and backend_of(group) else backend_type)


def _create_shrunk_group(original: Any, backend: Any, ranks: list[int], metadata: Any, is_default: bool) -> Any:
    """PyTorch's also connects to the store again, which may have died with an excluded rank."""
    if not isinstance(backend, versions.BackendBase):
        return original(backend, ranks, metadata, is_default)
    name = metadata["new_group_name"]
    group = registration.group_around(PrefixStore(f"{name}/", metadata["store"]), backend)
    group._set_group_name(name)
    group._set_group_desc("default:shrunken" if is_default else f"{metadata['original_group_name']}:shrunk")
    return group


def _register_builtin_comm_hook(original: Any, model: DistributedDataParallel, comm_hook_type: Any) -> None:
    """The hooks written in C++ reject a future made in Python, so their equivalents in Python take their place."""
    if not backend_of(model.process_group):
        original(model, comm_hook_type)
        return
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

    compresses = comm_hook_type == BuiltinCommHookType.FP16_COMPRESS
    hook = default_hooks.fp16_compress_hook if compresses else default_hooks.allreduce_hook
    model.register_comm_hook(model.process_group, hook)
    model.logger._set_comm_hook_name(str(comm_hook_type))  # type: ignore[union-attr]
