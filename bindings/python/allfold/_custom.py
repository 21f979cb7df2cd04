"""Runs a user's reduction function on the library's bytes."""

import _thread
from collections.abc import Callable
from typing import Any

from allfold import _native
from allfold._errors import in_a_line
from allfold._log import logger
from allfold._native import View
from allfold._outputs import Kind, as_known


def on_bytes(
    function: Callable[[Any, Any], Any], array: Any, record_len: int, group: _native.Group
) -> Callable[[bytearray, bytearray], None]:
    """`function`, for a call on `array`. It leaves its result in the first bytes, or ends the group."""
    kind, shape = _kind_of(array), (-1,) if record_len == 1 else (-1, record_len)

    def combine(left_bytes: bytearray, right_bytes: bytearray) -> None:
        try:
            left = kind.over(left_bytes, shape)
            result = function(left, kind.over(right_bytes, shape))
            if result is not None and result is not left:
                if len(result) != len(left):
                    raise ValueError(f"the function was given {len(left)} elements, and returned {len(result)}")
                left[...] = result
        except BaseException as error:  # noqa: BLE001 - it may be on one of the library's threads
            group.abort(f"its reduction function raised {in_a_line(error)}")
            if isinstance(error, KeyboardInterrupt):
                _thread.interrupt_main()
            else:
                logger.error("a reduction function raised", exc_info=error)

    return combine


_NUMPY_NAMES = {"f": "float", "i": "int", "u": "uint"}
_ML_DTYPES_NAMES = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}


def _kind_of(array: Any) -> Kind:
    if not isinstance(array, View):
        return Kind.of(as_known(b"" if array is None else array))
    name = _native.measure(array)[1].name
    try:
        if name in _ML_DTYPES_NAMES:
            return Kind.from_names("ml_dtypes", _ML_DTYPES_NAMES[name])
    except ImportError:
        raise ValueError(f"a function of {name} needs the package ml_dtypes") from None
    return Kind.from_names("numpy", _NUMPY_NAMES.get(name[0], name[0]) + name[1:])
