"""PyTorch's handle on a call."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch.futures import Future

from allfold._errors import Error, TimedOutError
from allfold._torch.call import Call
from allfold._torch.completer import completer
from allfold._torch.methods import Method
from allfold._torch.profiler import Event

_NO_LIMIT = timedelta(0)
_SUCCESS, _TIMEOUT, _COMM_ERROR = 0, 1, 2
"""PyTorch's `WorkResult`."""
_MOST_UNCLAIMED = 1024

_unclaimed: dict[Work, bool] = {}
# `Future.then` subscripts a generic class, which from Python 3.12 imports a module, and so fails in a finaliser.
_then: Callable[..., Any] = torch._C.Future.then


class _Probe(threading.local):
    """While a thread has set `found`, a Work that is asked for its future adds itself."""

    found: list[Work] | None = None


_probe = _Probe()
_NEVER: Future[list[Tensor]] = Future()


class Work(dist.Work):
    """Whoever first sees that the call has ended completes the futures: a thread that waits, or the completer."""

    def __init__(
        self,
        call: Call,
        method: Method,
        number: int,
        timeout: timedelta,
        event: Event | None = None,
        peers: tuple[int, ...] = (),
    ) -> None:
        super().__init__()
        self._call, self._method, self._number, self._timeout, self._peers = call, method, number, timeout, peers
        self._lock = threading.RLock()
        self._callbacks: list[Callable[[], object]] | None = [event.end] if event else []
        self._token = 0
        self._default_wait = _NO_LIMIT
        self._future: Future[list[Tensor]] | None = None
        self._outcome: Future[int] | None = None
        self._weak_outputs: list[weakref.ref[Tensor]] = []

    @staticmethod
    def inside(wrapper: dist.Work) -> Work | None:
        """Ours, if `wrapper` is PyTorch's around one. Every version passes on `get_future`."""
        found = _probe.found = []
        try:
            with suppress(RuntimeError):
                if type(wrapper) is dist.Work:
                    wrapper.get_future()
        finally:
            _probe.found = None
        return found[0] if found else None

    def run(self) -> None:
        """Waits for a blocking call. However that ends, the tensors are free afterwards."""
        try:
            self._call.wait()
        except BaseException:
            self._call.cancel()
            raise
        finally:
            self._announce()
        self._call.result()

    def run_in_background(self, in_flight: dict[Call, None]) -> None:
        """The call stays in `in_flight` until it has ended."""
        call = self._call
        in_flight[call] = None
        self._when_ended(lambda: in_flight.pop(call))
        self._token = completer.watch(call, self._finish)

    def keep_until_claimed(self) -> None:
        """Keeps this object alive until somebody waits for it or takes its future."""
        _unclaimed[self] = True
        if len(_unclaimed) > _MOST_UNCLAIMED:
            _unclaimed.pop(next(iter(_unclaimed)), None)

    def limit_each_wait(self) -> None:
        """For a call that has no time limit of its own: a wait that is given none takes this work's."""
        self._default_wait = self._timeout

    def wait(self, timeout: timedelta = _NO_LIMIT) -> bool:
        call, limit = self._call, timeout if timeout > _NO_LIMIT else self._default_wait
        try:
            call.wait(limit.total_seconds() if limit > _NO_LIMIT else None)
        except BaseException as interruption:
            # A receive that stayed posted would take the message from the next one.
            if call.is_message:
                call.cancel()
            if limit <= _NO_LIMIT or not isinstance(interruption, TimeoutError):
                raise
            if not self._has_arrived():
                raise self._timed_out(limit) from None
        self._announce()
        # C++ always passes a timeout. In PyTorch 2.6 it never frees the Work of a functional collective.
        if _unclaimed.pop(self, False) and timeout is not _NO_LIMIT:
            self._weak_outputs, call.outputs = list(map(weakref.ref, call.outputs)), []
        call.result()
        return True

    def is_completed(self) -> bool:
        if not self._call.done():
            return False
        if self._callbacks is not None:
            self._announce()
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return self._call.error() if self.is_completed() else None

    def result(self) -> list[Tensor]:
        if not self.is_completed():
            raise Error("the work has no result yet: wait for it first")
        return self._call.result() or [tensor for weak in self._weak_outputs if (tensor := weak()) is not None]

    def source_rank(self) -> int:
        self.result()
        for request in self._call.requests:
            match request.wait():
                case (int(source), *_):
                    return source
        raise Error("only a receive has a source rank")

    _source_rank = source_rank

    def _get_op_type(self) -> int:
        return int(c10d.OpType.__members__.get(self._method.op_type, c10d.OpType.UNKNOWN))  # type: ignore[attr-defined]

    def _get_sequence_number(self) -> int:
        return self._number

    @property
    def timeout(self) -> timedelta:
        return self._timeout

    def get_future(self) -> Future[list[Tensor]]:
        if _probe.found is not None:
            _probe.found.append(self)
            return _NEVER
        _unclaimed.pop(self, None)
        if self._future is None:
            call, devices = self._call, self._call.cuda_devices()
            ended: Future[None] = Future(devices=list(devices))
            outputs = self.result() if self._weak_outputs else call.outputs
            # An exception in `then` fails the future for C++ too, which takes `set_exception`'s for a value.
            self._future = _then(ended, lambda _: call.result() or outputs)
            self._when_ended(lambda: ended.set_result(None))
            if not completer.is_running():
                self._finish()
            elif self._callbacks is not None:
                completer.let_ctrl_c_cancel(call, self._token)
        return self._future

    def get_future_result(self) -> Future[Any]:
        if self._outcome is None:
            outcome: Future[int] = Future()
            call, self._outcome = self._call, outcome
            self._when_ended(lambda: outcome.set_result(_work_result(call.error())))
        return self._outcome

    def _when_ended(self, callback: Callable[[], object]) -> None:
        if self._callbacks is not None:
            with self._lock:
                if self._callbacks is not None:
                    self._callbacks.append(callback)
                    return
        callback()

    def _finish(self) -> None:
        self._call.wait()
        self._announce()

    def _announce(self) -> None:
        """Returns once the futures are complete, as Gloo's `wait` does."""
        with self._lock:
            callbacks, self._callbacks = self._callbacks, None
            for callback in callbacks or ():
                callback()
        completer.forget(self._token)

    def _has_arrived(self) -> bool:
        """Whether the call finished between the end of a wait and its cancellation."""
        return self._call.done() and not self._call.is_cancelled()

    def _timed_out(self, timeout: timedelta) -> TimedOutError:
        peers = ", ".join(map(str, self._peers))
        state = f"it was waiting for rank {peers}" if peers else "the collective is still running"
        error = TimedOutError(f"wait timed out after {timeout.total_seconds():g}s: {state}")
        error.ranks, error.operation, error.after = self._peers, "wait", timeout.total_seconds()
        return error


def _work_result(error: Exception | None) -> int:
    if error is None:
        return _SUCCESS
    return _TIMEOUT if isinstance(error, TimedOutError) else _COMM_ERROR
