"""Keeps `torch.compile` out of our functions. Dynamo hooks every Python frame, even one that C++ starts."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from allfold._torch import versions


def hide_our_functions() -> None:
    """Does what `torch.compiler.disable` does, without importing Dynamo or adding a wrapper."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("allfold", "_allfold_autoload"):
            for function in _functions_in(module, name):
                function._torchdynamo_disable = True  # type: ignore[attr-defined]
                for code in _code_in(function.__code__):
                    versions.never_compile(code)


def _functions_in(value: Any, module: str) -> Iterator[FunctionType]:
    """Those that `module` defines, in a module, a class or a decorated function."""
    if inspect.ismodule(value) or isinstance(value, type):
        for member in vars(value).values():
            with suppress(AttributeError):
                member = member.fget if isinstance(member, property) else member
                if not inspect.ismodule(member) and member.__module__ == module:
                    yield from _functions_in(member, module)
        return
    if isinstance(value, FunctionType):
        yield value
    if hasattr(value, "__wrapped__"):
        yield from _functions_in(value.__wrapped__, module)


def _code_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_in(constant)
