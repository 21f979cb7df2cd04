"""Shows a call in PyTorch's profiler, from its start to its end."""

import threading
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch._C._autograd import _profiler_enabled, _record_function_with_args_enter
from torch.futures import Future

from allfold._torch.call import Call
from allfold._torch.completer import completer

is_on: Callable[[], bool] = _profiler_enabled


class Event:
    def __init__(self, title: str, inputs: Iterable[Tensor]) -> None:
        self._thread = threading.get_ident()
        # A future's callback takes this thread's profiler to whichever thread ends the event.
        self._ended: Future[None] = Future()
        record = _record_function_with_args_enter(title, *inputs)
        torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(record, self._ended)

    def end(self) -> None:
        """The profiler takes an event that ends on its own thread for the parent of all that ran meanwhile."""
        if threading.get_ident() != self._thread:
            self._ended.set_result(None)
            return
        has_ended = threading.Event()

        def end_elsewhere() -> None:
            self._ended.set_result(None)
            has_ended.set()

        completer.watch(Call(), end_elsewhere)
        if completer.is_running():
            has_ended.wait()
        else:
            end_elsewhere()
