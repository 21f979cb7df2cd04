"""PyTorch's handle on a call in flight."""

from datetime import timedelta

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from allfold._errors import Error, TimedOutError
from allfold._in_flight import InFlight
from allfold._torch import futures
from allfold._torch.call import Call

_NO_LIMIT = timedelta(0)


class Work(dist.Work):
    def __init__(self, call: Call, in_flight: InFlight[Call], peers: tuple[int, ...] = ()) -> None:
        super().__init__()
        self._call, self._in_flight, self._peers = call, in_flight, peers
        self._future: Future[list[Tensor]] | None = None
        in_flight.add(call)

    def wait(self, timeout: timedelta = _NO_LIMIT) -> bool:
        call = self._call
        try:
            call.wait(timeout.total_seconds() if timeout > _NO_LIMIT else None)
        except BaseException as interruption:
            # A receive that stayed posted would take the message from the next one.
            if call.is_message:
                call.cancel()
            if timeout <= _NO_LIMIT or not isinstance(interruption, TimeoutError):
                raise
            if not self._has_arrived():
                raise self._timed_out(timeout) from None
        self._in_flight.discard(call)
        call.result()
        return True

    def is_completed(self) -> bool:
        return self._call.done()

    def result(self) -> list[Tensor]:
        if not self._call.done():
            raise Error("the work has no result yet: wait for it first")
        return self._call.result()

    def source_rank(self) -> int:
        self.result()
        match self._call.requests[0].wait():
            case (int(source), _, _):
                return source
        raise Error("only a receive has a source rank")

    def get_future(self) -> Future[list[Tensor]]:
        if self._future is None:
            self._future = futures.future_of(self._call)
        return self._future

    def _has_arrived(self) -> bool:
        """Whether the call finished between the end of a wait and its cancellation."""
        return self._call.done() and not self._call.is_cancelled()

    def _timed_out(self, timeout: timedelta) -> TimedOutError:
        peers = ", ".join(map(str, self._peers))
        state = f"it was waiting for rank {peers}" if peers else "the collective is still running"
        error = TimedOutError(f"wait timed out after {timeout.total_seconds():g}s: {state}")
        error.ranks = self._peers
        return error
