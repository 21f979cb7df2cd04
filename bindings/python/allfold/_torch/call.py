"""One call of the backend's: its requests, and what follows them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from threading import RLock
from typing import Any

from torch import Tensor

from allfold import _native
from allfold._errors import CancelledError, Error, TimedOutError
from allfold._torch.tensors import CallTensors

_WHICH_TIMEOUT = "The timeout is the call's own, or else the process group's"


class Call(CallTensors):
    """Any number of threads may wait for it."""

    __slots__ = ("_earlier", "_error", "_is_finished", "_lock", "is_message", "requests")

    def __init__(self, is_message: bool = False) -> None:
        super().__init__()
        self.is_message = is_message
        self.requests: Sequence[_native.Request[Any]] = ()
        self._earlier: Sequence[Call] = ()
        self._lock = RLock()
        self._is_finished = False
        self._error: Exception | None = None

    def follow(self, earlier: Sequence[Call], shares_errors: bool = True) -> None:
        """Makes this call end only after those."""
        self._earlier = earlier
        if shares_errors:
            self.epilogue.extend(call.result for call in earlier)

    def wait(self, seconds: float | None = None) -> None:
        """Waits until it has ended, well or badly. Raises `TimeoutError` if `seconds` pass first."""
        deadline = None if seconds is None else time.monotonic() + seconds
        for request in self.requests:
            try:
                request.wait(_seconds_until(deadline))
            except Error:
                pass
        for call in self._earlier:
            call.wait(_seconds_until(deadline))
        self._finish()

    def done(self) -> bool:
        if not self._is_finished and not self.unfinished_request() and all(call.done() for call in self._earlier):
            self._finish()
        return self._is_finished

    def unfinished_request(self) -> _native.Request[Any] | None:
        return next((request for request in self.requests if not request.done()), None)

    def error(self) -> Exception | None:
        return self._error

    def result(self) -> list[Tensor]:
        """The outputs of a call that has ended, or its error."""
        if self._error:
            raise self._error
        return self.outputs

    def cancel(self) -> None:
        for request in self.requests:
            request.cancel()

    def is_cancelled(self) -> bool:
        return isinstance(self._error, CancelledError)

    def _finish(self) -> None:
        with self._lock:
            if self._is_finished:
                return
            try:
                for request in self.requests:
                    request.wait()
                if self.epilogue:
                    self.run_epilogue()
            except TimedOutError as error:
                self._error = explained(error)
            except Exception as error:  # noqa: BLE001 - it is raised to whoever asks for the result
                self._error = error
            self.epilogue, self._earlier = [], ()
            self._is_finished = True


def explained(error: TimedOutError) -> TimedOutError:
    if not str(error).endswith(_WHICH_TIMEOUT):
        error.args = (f"{error}. {_WHICH_TIMEOUT}",)
    return error


def _seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)
