"""Describes the arrays that the buffer protocol and DLPack cannot, or would get wrong. It imports no array library."""

from __future__ import annotations

import sys
from array import array as Array
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from allfold._native import Element, Span, View


class Quirks(NamedTuple):
    """How an element's bytes differ from plain ones. Each pair is an offset in the element, and a length."""

    swaps: list[tuple[int, int]]
    """The numbers that have the other byte order."""
    fields: list[tuple[int, int]]
    """Unless it is empty, a result goes only to these bytes."""


def is_numpy(array: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(array, (numpy.ndarray, numpy.generic))


def is_torch(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def describe(array: Any, has_buffer: bool) -> Span | None:
    """The array's memory, or `None` if its buffer or DLPack is to be trusted."""
    if is_numpy(array):
        return _describe_numpy(array)
    if is_torch(array):
        from allfold import _tensors

        return _tensors.describe(array)
    if has_buffer or hasattr(array, "__dlpack__"):
        return None
    if isinstance(array, int | float | complex):
        return Span.of_copy(as_array(array))
    if hasattr(array, "__array__"):
        # It may be a copy, so a result must not go there.
        return Span.of_copy(array.__array__())
    raise TypeError(
        f"expected an array with the buffer protocol or DLPack, not {type(array).__name__}. "
        "Calls such as broadcast_object and send_object take any object"
    )


def as_array(number: complex) -> Any:
    """A new array of one Python number, which needs no NumPy."""
    if isinstance(number, bool):
        return memoryview(bytearray([number])).cast("?")
    if isinstance(number, int):
        if not -(2**63) <= number < 2**63:
            raise OverflowError(f"{number} does not fit in 64 bits")
        return memoryview(Array("q", [number]))
    if isinstance(number, float):
        return memoryview(Array("d", [number]))
    return View(Array("d", [number.real, number.imag]), "complex128")


def _describe_numpy(array: Any) -> Span:
    numpy = sys.modules["numpy"]
    is_masked = "numpy.ma" in sys.modules and numpy.ma.isMaskedArray(array) and any(numpy.ma.getmask(array).tobytes())
    is_writable = isinstance(array, numpy.ndarray) and array.flags.writeable
    array = numpy.asarray(array)
    element, axes = element_of(array.dtype), list(zip(array.shape, array.strides, strict=True))
    # The gaps in an array's own memory are padding. Those in a view may be another array's fields.
    quirks = Quirks(_swaps(array.dtype), [] if array.flags.owndata else _fields_between_gaps(array.dtype))
    address = array.__array_interface__["data"][0]
    return Span.strided(address, axes, element.masked() if is_masked else element, array, is_writable, quirks)


@cache
def element_of(dtype: Any) -> Element:
    """For one of NumPy's dtypes, or of ml_dtypes'."""
    if dtype.hasobject or not dtype.itemsize:
        raise ValueError(
            f"the array's elements, of dtype {dtype}, are not numbers or other plain data. "
            "Calls such as broadcast_object and send_object take any object"
        )
    # To ml_dtypes this name means a format with infinities, and to allfold it means float8_e4m3fn.
    if dtype.name != "float8_e4m3":
        with suppress(ValueError):
            return Element(dtype.name)
    return Element.opaque(dtype.itemsize)


@cache
def _swaps(dtype: Any) -> list[tuple[int, int]]:
    swaps = []
    for start, leaf in _leaves(dtype, 0):
        if not leaf.isnative:
            size = {"c": leaf.itemsize // 2, "U": 4}.get(leaf.kind, leaf.itemsize)
            swaps += [(start + offset, size) for offset in range(0, leaf.itemsize, size)]
    return swaps


@cache
def _fields_between_gaps(dtype: Any) -> list[tuple[int, int]]:
    """The runs of bytes that a record's fields cover, or none if they cover it all."""
    runs: list[tuple[int, int]] = []
    for start, size in sorted((start, leaf.itemsize) for start, leaf in _leaves(dtype, 0)):
        if runs and start <= sum(runs[-1]):
            runs[-1] = runs[-1][0], max(runs[-1][1], start + size - runs[-1][0])
        else:
            runs.append((start, size))
    return [] if runs == [(0, dtype.itemsize)] else runs or [(0, 0)]


def _leaves(dtype: Any, start: int) -> Iterator[tuple[int, Any]]:
    """The offset and dtype of everything in an element that is neither a record nor an array."""
    if dtype.names is not None:
        for name in dtype.names:
            field, offset = dtype.fields[name][:2]
            yield from _leaves(field, start + offset)
    elif dtype.subdtype:
        for offset in range(0, dtype.itemsize, dtype.base.itemsize or 1):
            yield from _leaves(dtype.base, start + offset)
    elif dtype.itemsize:
        yield start, dtype
