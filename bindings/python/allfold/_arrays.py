"""Describes the arrays that the buffer protocol and DLPack cannot, or would get wrong. It imports no array library."""

from __future__ import annotations

import sys
from array import array as Array
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from allfold._native import Element, Span, View


def is_numpy(array: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(array, numpy.ndarray | numpy.generic)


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
        return Span.read_only(as_array(array))
    if hasattr(array, "__array__"):
        # It may be a copy, so a result must not go there.
        return Span.read_only(array.__array__())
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
        return Array("q", [number])
    return (
        Array("d", [number])
        if isinstance(number, float)
        else View(Array("d", [number.real, number.imag]), "complex128")
    )


def _describe_numpy(array: Any) -> Span:
    numpy = sys.modules["numpy"]
    if "numpy.ma" in sys.modules and numpy.ma.isMaskedArray(array) and any(numpy.ma.getmask(array).tobytes()):
        raise ValueError("the array has masked elements, and its memory does not say which. Fill them first")
    is_writable = isinstance(array, numpy.ndarray) and array.flags.writeable
    array = numpy.asarray(array)
    element, swaps = element_of(array.dtype), _swaps(array.dtype)
    address = array.__array_interface__["data"][0]
    return Span.strided(address, list(zip(array.shape, array.strides, strict=True)), element, array, is_writable, swaps)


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
    return list(_swapped_numbers(dtype, 0))


def _swapped_numbers(dtype: Any, start: int) -> Iterator[tuple[int, int]]:
    """The offset and length of each number in an element that has the other byte order."""
    if dtype.names:
        for name in dtype.names:
            field, offset = dtype.fields[name][:2]
            yield from _swapped_numbers(field, start + offset)
    elif dtype.subdtype:
        for offset in range(0, dtype.itemsize, dtype.base.itemsize or 1):
            yield from _swapped_numbers(dtype.base, start + offset)
    elif not dtype.isnative:
        size = {"c": dtype.itemsize // 2, "U": 4}.get(dtype.kind, dtype.itemsize)
        yield from ((start + offset, size) for offset in range(0, dtype.itemsize, size))
