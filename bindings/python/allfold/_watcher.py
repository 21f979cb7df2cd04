"""Follows calls that no thread waits for, on a thread that exists only once there has been such a call."""

import os
import threading
from collections.abc import Callable

from allfold import _native
from allfold._steps import Call, awaited


class Watcher:
    def __init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        """A forked child does not have the thread."""
        self._completions = _native.Completions()
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._watched: dict[int, list[tuple[Call, Callable[[], object]]]] = {}
        """By the id of the request that they wait for, which can tell only one watcher."""

    def when_done(self, call: Call, callback: Callable[[], object]) -> None:
        """Keeps `call` going, and then runs `callback`, which must neither block nor raise."""
        request = awaited(call)
        if request is None:
            callback()
            return
        with self._lock:
            self._watched.setdefault(id(request), []).append((call, callback))
            if not self._thread:
                self._thread = threading.Thread(target=self._serve, name="allfold-watcher", daemon=True)
                self._thread.start()
        self._completions.watch(request, id(request))

    def _serve(self) -> None:
        while True:
            self._advance(self._completions.take())

    def _advance(self, token: int) -> None:
        with self._lock:
            watched = self._watched.pop(token, [])
        for call, callback in watched:
            self.when_done(call, callback)


watcher = Watcher()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=watcher.start_afresh)
