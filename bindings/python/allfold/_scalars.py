"""Reductions of scalars, as of arrays of one element."""

import sys
from collections.abc import Callable
from typing import Any

from allfold import _native
from allfold._arrays import as_array, is_numpy
from allfold._native import Reduction, View


class _Scalars(dict[type, bool]):
    def __missing__(self, kind: type) -> bool:
        numpy = sys.modules.get("numpy")
        self[kind] = issubclass(kind, int | float | complex) or numpy is not None and issubclass(kind, numpy.generic)
        return self[kind]


IS_SCALAR = _Scalars()
"""By type, since a lookup costs a small call less than `isinstance` would."""

_KINDS = {bool: "b", int: "i", float: "f"}
"""In NumPy's letters."""
_AVERAGE = Reduction("avg")._name


def boxed(scalar: Any, op: str | Reduction) -> tuple[Any, Callable[[], Any]]:
    """An array to reduce in place of `scalar`, and how to read the result from it.

    As in Python's own arithmetic, a sum of `bool`s counts them, and an average of integers is a float.
    """
    kind = _KINDS.get(type(scalar)) or (scalar.dtype.kind if is_numpy(scalar) else "")
    if kind in ("b", "i", "u") and isinstance(op, str | Reduction):
        name = (Reduction(op) if isinstance(op, str) else op)._name
        if name == _AVERAGE:
            scalar = float(scalar)
        elif name == "sum" and kind == "b":
            scalar = int(scalar)
    if type(scalar) not in _KINDS and is_numpy(scalar):
        array = sys.modules["numpy"].array([scalar])
        return array, lambda: array[0]
    box = as_array(scalar)
    if isinstance(box, View):
        return box, lambda: complex(*memoryview(_native.packed(box)).cast("d"))
    return box, lambda: box[0]
