"""Lets a JAX program pass its own coordinator's address, in a job on loopback under `--mpi` or `allfold mpi`.

The launcher keeps the coordinator on loopback with JAX's variable, which must name a port too. Ranks that dial
another port would wait in vain. allfold_jax.pth imports this module as Python starts, only in such a job.
"""

import os
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_VARIABLE = "JAX_COORDINATOR_BIND_ADDRESS"
_LAUNCHERS_VALUE = os.environ["ALLFOLD_JAX_BIND_ADDRESS"]


def _listening_where_ranks_dial(initialize: Callable[..., None]) -> Callable[..., None]:
    @wraps(initialize)
    def wrapper(coordinator_address: str | None = None, *given: object, **named: object) -> None:
        address = coordinator_address or os.environ.get("JAX_COORDINATOR_ADDRESS")
        if not address or os.environ.get(_VARIABLE) != _LAUNCHERS_VALUE:
            return initialize(coordinator_address, *given, **named)
        os.environ[_VARIABLE] = address
        try:
            return initialize(coordinator_address, *given, **named)
        finally:
            os.environ[_VARIABLE] = _LAUNCHERS_VALUE

    return wrapper


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["initialize"] = _listening_where_ranks_dial(module.initialize)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, _: ModuleType | None = None, /) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "jax.distributed" else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


sys.meta_path.insert(0, _Finder())
