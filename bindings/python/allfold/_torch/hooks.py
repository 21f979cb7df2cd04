"""Ways to put our code in front of PyTorch's."""

import sys
from collections.abc import Callable
from functools import wraps
from importlib.abc import MetaPathFinder
from importlib.util import find_spec
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d


def replace(name: str, replacement: Callable[..., Any]) -> None:
    """Turns calls of a function in `torch.distributed` into `replacement(original, ...)`."""
    original = getattr(c10d, name)
    function = wraps(original)(lambda *given, **named: replacement(original, *given, **named))
    for module in (c10d, dist):
        if getattr(module, name, None) is original:
            setattr(module, name, function)


def wrap(cls: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Turns calls of a method into `wrapper(original, self, ...)`."""
    original = getattr(cls, name)
    setattr(cls, name, lambda *given, **named: wrapper(original, *given, **named))


def when_imported(name: str, action: Callable[[Any], None]) -> None:
    """Calls `action(module)` now or after the import, which takes seconds that most programs need not spend."""

    class Finder(MetaPathFinder):
        def find_spec(self, wanted: str, *_: object, **__: object) -> Any:
            if wanted != name:
                return None
            sys.meta_path.remove(self)
            spec: Any = find_spec(name)
            execute = spec.loader.exec_module

            def execute_and_act(module: object) -> None:
                execute(module)
                action(module)

            spec.loader.exec_module = execute_and_act
            return spec

    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, Finder())
