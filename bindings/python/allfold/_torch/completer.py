"""Finishes calls that nobody waits for, on threads that exist only once there has been such a call."""

import itertools
import os
import threading
from collections.abc import Callable
from contextlib import suppress

from allfold import _native
from allfold._exit import after_exit_handlers
from allfold._torch.call import Call
from allfold._torch.interrupt import InterruptWatch

_STOP = 0
_LAST_CALLBACK_SECONDS = 5.0
"""How long exit waits for a callback, which may be blocked on anything."""


class Completer:
    """A future's callback runs on the thread that completes it, and may wait for another future there.

    So a thread that goes to finish a call first makes sure that some other thread is left waiting.
    """

    def __init__(self) -> None:
        self._tokens = itertools.count(_STOP + 1)
        self._start_afresh()

    def watch(self, call: Call, finish: Callable[[], None]) -> int:
        """Has one of the threads call `finish` once the call's requests have ended. Returns a token for that."""
        if not self._threads:
            self._keep_one_idle(change=0)
        token = next(self._tokens)
        self._watched[token] = call, finish
        if not self._watch_next_request(call, token):
            self._completions.put(token)
        return token

    def forget(self, token: int) -> None:
        self._watched.pop(token, None)
        self._interruptible.pop(token, None)

    def let_ctrl_c_cancel(self, call: Call, token: int) -> None:
        self._interrupts.start()
        self._interruptible[token] = call
        if token not in self._watched:
            self.forget(token)

    def is_running(self) -> bool:
        return bool(self._threads) and not self._is_stopping

    def stop(self) -> None:
        """Ends the threads, once they have finished the calls that have ended."""
        with self._lock:
            self._is_stopping = True
        self._interrupts.stop()
        for _ in self._threads:
            self._completions.put(_STOP)
        for thread in self._threads:
            thread.join(_LAST_CALLBACK_SECONDS)

    def after_fork(self) -> None:
        """A forked child has none of the threads."""
        self._interrupts.disown()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._completions = _native.Completions()
        self._watched: dict[int, tuple[Call, Callable[[], None]]] = {}
        self._interruptible: dict[int, Call] = {}
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._idle = 0
        self._is_stopping = False
        self._interrupts = InterruptWatch(lambda: list(self._interruptible.values()))

    def _watch_next_request(self, call: Call, token: int) -> bool:
        request = call.unfinished_request()
        if request:
            self._completions.watch(request, token)
        return request is not None

    def _keep_one_idle(self, change: int) -> None:
        # Some versions of Python refuse to start a thread in an exit handler.
        with self._lock, suppress(RuntimeError):
            self._idle += change
            if not self._idle and not self._is_stopping:
                thread = threading.Thread(target=self._serve, name="allfold-completer", daemon=True)
                thread.start()
                self._threads.append(thread)
                self._idle += 1

    def _serve(self) -> None:
        while (token := self._completions.take()) != _STOP:
            self._advance(token)

    def _advance(self, token: int) -> None:
        call, finish = self._watched.get(token, (None, None))
        if call and finish and not self._watch_next_request(call, token):
            self._keep_one_idle(change=-1)
            finish()
            self.forget(token)
            self._keep_one_idle(change=+1)


completer = Completer()

# No thread may be in a callback when the interpreter is torn down, but every exit handler may need them.
after_exit_handlers(completer.stop)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=completer.after_fork)
