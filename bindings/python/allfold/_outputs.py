"""The arrays that calls make when they are given no `out`.

A new array is a tensor if the input is one, and otherwise NumPy's. Blocks are joined and cut along the first axis.
"""

from __future__ import annotations

import importlib
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from allfold import _native
from allfold._arrays import is_torch
from allfold._native import View


def _numpy() -> Any:
    try:
        return importlib.import_module("numpy")
    except ImportError:
        raise ValueError("it needs NumPy to make an array") from None


def as_known(array: Any) -> Any:
    """The array as a tensor or as NumPy's, so that it has a dtype and a shape."""
    if is_torch(array):
        return array
    if isinstance(array, View):
        raise ValueError("it cannot make an array like a View: give `out`")  # noqa: TRY004 - the argument is valid elsewhere
    _native.measure(array)
    numpy = _numpy()
    if not hasattr(array, "__array__") and hasattr(array, "__dlpack__"):
        return numpy.from_dlpack(array)
    return numpy.asarray(memoryview(array) if isinstance(array, bytes) else array)


@dataclass(frozen=True, slots=True)
class Kind:
    """A library's name, and one of its dtypes."""

    library: str
    dtype: Any

    @classmethod
    def of(cls, known: Any) -> Kind:
        if is_torch(known):
            return cls("torch", known.dtype)
        is_builtin = known.dtype.isbuiltin != _ANOTHER_PACKAGE
        return cls("numpy", known.dtype.newbyteorder("=") if is_builtin else known.dtype)

    def empty(self, shape: Sequence[int]) -> Any:
        place = {"device": "cpu"} if self.library == "torch" else {}
        return sys.modules[self.library].empty(tuple(shape), dtype=self.dtype, **place)

    def over(self, memory: Any, shape: Sequence[int]) -> Any:
        """An array that uses `memory`."""
        if not memoryview(memory).nbytes:
            return self.empty(shape)
        return sys.modules[self.library].frombuffer(memory, dtype=self.dtype).reshape(tuple(shape))

    def to_names(self) -> tuple[str, object]:
        if self.library == "torch":
            return "torch", str(self.dtype).removeprefix("torch.")
        if self.dtype.isbuiltin == _ANOTHER_PACKAGE:
            return "ml_dtypes", self.dtype.name
        return "numpy", _numpy().lib.format.dtype_to_descr(self.dtype)

    @classmethod
    def from_names(cls, library: str, dtype: Any) -> Kind:
        if library == "torch":
            return cls("torch", getattr(importlib.import_module("torch"), dtype))
        if library == "ml_dtypes":
            return cls("numpy", _numpy().dtype(getattr(importlib.import_module("ml_dtypes"), dtype)))
        return cls("numpy", _numpy().lib.format.descr_to_dtype(dtype))


_ANOTHER_PACKAGE = 2
"""What `isbuiltin` is for a dtype that NumPy has not defined itself."""


def in_rows(shape: Sequence[int], count: int) -> tuple[int, ...]:
    """The shape of `count` elements: in rows like those of `shape` if they fill them, and else flat."""
    width = math.prod(shape[1:])
    return (count // width, *shape[1:]) if width and not count % width else (count,)


def new(array: Any, count: Callable[[int], int]) -> Any:
    """An array like `array`, whose number of elements `count` finds from `array`'s."""
    known = as_known(array)
    return Kind.of(known).empty(in_rows(known.shape, count(math.prod(known.shape))))


def block_lengths(total: int, counts: Sequence[int] | None, size: int) -> Sequence[int]:
    if counts is None:
        if total % size:
            raise ValueError(f"the input has {total} elements, which do not divide among {size} ranks")
        return [total // size] * size
    if len(counts) != size:
        raise ValueError(f"there are {len(counts)} counts for the input, but {size} ranks")
    if sum(counts) != total or min(counts) < 0:
        raise ValueError(f"the input has {total} elements, but its counts are {list(counts)}")
    return counts
