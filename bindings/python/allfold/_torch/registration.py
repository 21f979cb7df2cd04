"""Registers a backend with PyTorch, and puts it in process groups."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store
from torch.distributed import ProcessGroup

from allfold._torch.legacy import Group
from allfold._torch.names import ALLFOLD, DEVICES, GLOO, REAL_GLOO
from allfold._torch.versions import HAS_PYTHON_BACKENDS, c10d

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
