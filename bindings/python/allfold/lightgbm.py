"""LightGBM's distributed training, with a context in place of its own sockets."""

from __future__ import annotations

import ctypes
import threading
from typing import Any

from lightgbm.basic import _LIB, _safe_call

from allfold import _native
from allfold._context import Context
from allfold._errors import Error

__all__ = ["attach", "detach"]

# `std::__throw_runtime_error(const char*)`, in libstdc++ and in libc++.
_THROWS = ["_ZSt21__throw_runtime_errorPKc", "_ZNSt3__121__throw_runtime_errorEPKc"]


class _Network(threading.local):
    """LightGBM keeps a network for each thread."""

    context: Context
    failure: BaseException | None = None


_network = _Network()


def attach(context: Context) -> dict[str, Any]:
    """Makes LightGBM communicate through `context`, on this thread. Call it before building a `Dataset`.

    It returns the parameters that train one model on the rows of all ranks. Add them to your own: without
    `num_machines` and `tree_learner`, each rank trains a model on its own rows.

    If a rank fails, the LightGBM call that needs it raises the context's error.
    """
    throw = next((getattr(_LIB, name) for name in _THROWS if hasattr(_LIB, name)), None)
    if throw is None:
        raise Error("allfold.lightgbm needs a LightGBM that uses a shared libstdc++ or libc++, to report failures")
    callbacks = _native.lightgbm_callbacks(ctypes.cast(throw, ctypes.c_void_p).value or 0)
    # For a single rank, LightGBM would keep the network that it has.
    detach()
    _network.context = context
    _LIB.LGBM_GetLastError.errcheck = _raise_failure
    _safe_call(_LIB.LGBM_NetworkInitWithFunctions(context.size, context.rank, *map(ctypes.c_void_p, callbacks)))
    return {"num_machines": context.size, "tree_learner": "data", "pre_partition": True}


def detach() -> None:
    """Makes LightGBM work alone again on this thread. The context stays open."""
    _safe_call(_LIB.LGBM_NetworkFree())
    vars(_network).clear()


def _all_gather(data: bytes, counts: list[int]) -> bytearray:
    received = bytearray(sum(counts))
    _network.context.all_gather(data, received, counts=counts)
    return received


def _all_to_all(data: bytes, counts: list[int]) -> bytearray:
    context = _network.context
    output_counts = [counts[context.rank]] * context.size
    received = bytearray(sum(output_counts))
    context.all_to_all(data, received, input_counts=counts, output_counts=output_counts)
    return received


def _fail(failure: BaseException) -> None:
    """Keeps what one of those raised, while LightGBM unwinds. This rank is now out of step, so the group ends."""
    _network.failure = failure
    _network.context.abort(f"LightGBM was stopped by {failure!r}")


def _raise_failure(text: Any, *_: object) -> Any:
    """LightGBM's Python asks for the text of each error, and would raise its own exception with it."""
    failure, _network.failure = _network.failure, None
    if failure is not None:
        raise failure
    return text
