"""Completes futures, on threads that exist only once somebody has asked for one."""

import itertools
import threading

from torch import Tensor
from torch.futures import Future

from allfold import _native
from allfold._torch.call import Call
from allfold._torch.interrupt import InterruptWatch

_STOP = 0
_LAST_CALLBACK_SECONDS = 5.0
"""How long exit waits for a callback, which may be blocked on anything."""


class _Completer:
    """A callback runs on the thread that completes its future, and may wait for another future there.

    So a thread that goes to complete one first makes sure that some other thread is left waiting.
    """

    def __init__(self) -> None:
        self._completions = _native.Completions()
        self._tokens = itertools.count(_STOP + 1)
        self._watched: dict[int, tuple[Call, Future[None]]] = {}
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._idle = 0
        self._is_stopping = False
        self._interrupts = InterruptWatch(lambda: [call for call, _ in list(self._watched.values())])

    def watch(self, call: Call, ended: Future[None]) -> None:
        self._interrupts.start()
        self._keep_one_idle(change=0)
        token = next(self._tokens)
        self._watched[token] = call, ended
        if not self._watch_next_request(token):
            self._completions.put(token)

    def stop(self) -> None:
        with self._lock:
            self._is_stopping = True
        self._interrupts.stop()
        for _ in self._threads:
            self._completions.put(_STOP)
        for thread in self._threads:
            thread.join(_LAST_CALLBACK_SECONDS)

    def disown(self) -> None:
        self._interrupts.disown()

    def _watch_next_request(self, token: int) -> bool:
        request = self._watched[token][0].unfinished_request()
        if request:
            self._completions.watch(request, token)
        return request is not None

    def _keep_one_idle(self, change: int) -> None:
        with self._lock:
            self._idle += change
            if not self._idle and not self._is_stopping:
                thread = threading.Thread(target=self._serve, name="allfold-futures", daemon=True)
                thread.start()
                self._threads.append(thread)
                self._idle += 1

    def _serve(self) -> None:
        while (token := self._completions.take()) != _STOP:
            if not self._watch_next_request(token):
                self._complete(*self._watched.pop(token))

    def _complete(self, call: Call, ended: Future[None]) -> None:
        self._keep_one_idle(change=-1)
        call.wait()
        ended.set_result(None)
        self._keep_one_idle(change=+1)


_completer = _Completer()


def future_of(call: Call) -> Future[list[Tensor]]:
    ended: Future[None] = Future()
    # An exception in `then` fails the future for C++ too, which takes `set_exception`'s for a value.
    future = ended.then(lambda _: call.result())
    if call.done():
        ended.set_result(None)
    else:
        _completer.watch(call, ended)
    return future


def stop() -> None:
    """Ends the threads, once they have completed the futures of the calls that have ended."""
    _completer.stop()


def forget_threads() -> None:
    """For a forked child, which has none of them."""
    global _completer
    _completer.disown()
    _completer = _Completer()
