"""Lets Ctrl-C end a wait for a future.

PyTorch waits for a future in C++, as DDP does in `backward`, and Python runs no signal handler until that
returns. It does at once write the signal's number to its wake-up socket, though, where a thread can see it.
"""

import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from allfold._torch.call import Call

_GRACE_SECONDS = 0.05
"""Calls that are about to finish may, so that Ctrl-C in a healthy job leaves its group usable."""


class InterruptWatch:
    """Cancels the calls that `watched` lists when a `KeyboardInterrupt` is due."""

    def __init__(self, watched: Callable[[], list[Call]]) -> None:
        self._watched = watched
        self._has_tried = False
        self._running: tuple[socket.socket, threading.Thread] | None = None

    def start(self) -> None:
        """Does nothing if the wake-up socket is taken, as by an event loop."""
        if self._has_tried or threading.current_thread() is not threading.main_thread():
            return
        self._has_tried = True
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        taken = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        if taken != -1:
            signal.set_wakeup_fd(taken)
            reader.close()
            writer.close()
            return
        thread = threading.Thread(target=self._listen, args=(reader,), name="allfold-interrupt", daemon=True)
        thread.start()
        self._running = writer, thread

    def stop(self) -> None:
        if self._running:
            writer, thread = self._running
            writer.shutdown(socket.SHUT_WR)
            self.disown()
            thread.join()

    def disown(self) -> None:
        """Gives the wake-up socket back. A forked child's signals must not reach its parent's thread."""
        if self._running:
            (writer, _), self._running = self._running, None
            taken = signal.set_wakeup_fd(-1)
            if taken != writer.fileno():
                with suppress(OSError, ValueError):
                    signal.set_wakeup_fd(taken)
            writer.close()

    def _listen(self, reader: socket.socket) -> None:
        with reader:
            reader.setblocking(True)
            while numbers := reader.recv(256):
                if signal.SIGINT in numbers and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                    self._cancel(self._watched())

    @staticmethod
    def _cancel(calls: list[Call]) -> None:
        time.sleep(_GRACE_SECONDS)
        for call in calls:
            call.cancel()
