"""LightGBM's distributed training, with a context in place of its own sockets."""

from __future__ import annotations

import ctypes
import hashlib
import threading
import warnings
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
    _LIB.LGBM_BoosterCreate.errcheck = _check_booster
    _safe_call(_LIB.LGBM_NetworkInitWithFunctions(context.size, context.rank, *map(ctypes.c_void_p, callbacks)))
    return {"num_machines": context.size, "tree_learner": "data", "pre_partition": True}


def detach() -> None:
    """Makes LightGBM work alone again on this thread. The context stays open."""
    _safe_call(_LIB.LGBM_NetworkFree())
    vars(_network).clear()


def _check_booster(status: int, _: object, arguments: Any) -> int:
    """Catches the mistakes with which LightGBM would train a different model on each rank, and not say so."""
    if status != 0:
        return status
    _, text, booster = arguments
    parameters = dict(word.partition("=")[::2] for word in text.value.decode().split())
    if "machines" in parameters:  # It has opened its own sockets.
        return status
    is_distributed = any(parameters.get(name, "1") != "1" for name in ("num_machines", "num_machine"))
    if not hasattr(_network, "context"):
        if is_distributed:
            raise Error("num_machines is set, but this thread is not attached: call allfold.lightgbm.attach on it")
    elif is_distributed:
        digests = _network.context.all_gather_bytes(hashlib.sha256(_feature_ranges(booster._obj)).digest())
        if ranks := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
            error = Error(
                f"the Dataset has other bins on ranks {ranks} than on rank 0: "
                "give all ranks the same columns, and build it after allfold.lightgbm.attach"
            )
            error.ranks = tuple(ranks)
            raise error
    elif _network.context.size > 1:
        warnings.warn("num_machines is not set, so each rank trains its own model: pass what attach returned")
    return status


def _feature_ranges(booster: ctypes.c_void_p) -> bytes:
    """The line of a model's text that gives the range of each feature's bins."""
    length = ctypes.c_int64()
    # The first call only finds the length.
    for _ in range(2):
        text = ctypes.create_string_buffer(length.value)
        _safe_call(_LIB.LGBM_BoosterSaveModelToString(booster, 0, 0, 0, length, ctypes.byref(length), text))
    return next(line for line in text.value.splitlines() if line.startswith(b"feature_infos="))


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
