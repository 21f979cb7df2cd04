"""Runs code between Python's last exit handler and the teardown of the interpreter."""

import atexit
from collections.abc import Callable


class _RunsWhenDropped:
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def __del__(self) -> None:
        self._action()


def after_exit_handlers(action: Callable[[], None]) -> None:
    # Python drops the handlers' arguments after it has run the last handler.
    atexit.register(id, _RunsWhenDropped(action))
