"""Python's objects as bytes: a *head*, which is the pickle, and *parts*, which are its large arrays where they lie."""

from __future__ import annotations

import io
import itertools
import pickle
import struct
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from allfold import _native
from allfold._errors import Error
from allfold._outputs import Kind
from allfold._steps import Steps

LARGE = 64 << 10
"""Copying a smaller array into the head costs less than another message would."""

_WITH_PARTS = struct.Struct("<4sII")
"""Starts a message whose object has parts: a mark that no pickle starts with, the parts' tag, and their number."""
_MARK = b"\0obj"


def large_among(size: int) -> int:
    """In a gather or scatter, each part also costs every other rank an empty message."""
    return max(LARGE, size << 12)


def dump(value: object, large: int = LARGE) -> list[Any]:
    """The head, and then the parts."""
    parts = []

    def stays_in_head(buffer: pickle.PickleBuffer) -> bool:
        if (memory := buffer.raw()).nbytes < large:
            return True
        parts.append(memory)
        return False

    head, pickler = io.BytesIO(), _TensorPickler if "torch" in sys.modules else pickle.Pickler
    try:
        pickler(head, 5, buffer_callback=stays_in_head).dump(value)
    except Exception as error:
        raise TypeError(f"the object cannot be pickled: {error}") from error
    return [head.getvalue(), *parts]


def load(pieces: Sequence[Any]) -> Any:
    return pickle.loads(pieces[0], buffers=pieces[1:])


class _TensorPickler(pickle.Pickler):
    """PyTorch's own way copies a tensor twice."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is getattr(sys.modules["torch"], "Tensor", None):
            from allfold import _tensors

            if memory := _tensors.memory_to_pickle(value, LARGE):
                # The receiver must not import `_tensors` before PyTorch, whose start-up hook may need all of it.
                return Kind.of(value).over, (pickle.PickleBuffer(memory), tuple(value.shape))
        return NotImplemented


class Parts:
    """Moves the parts of objects that are messages, in a second group of the same ranks.

    There no receive of the user's can take them, and each object's have a tag of their own.
    """

    def __init__(self, parent: _native.Group) -> None:
        self._parent = parent
        self._group: _native.Group | None = None
        self._lock = threading.Lock()
        self._tags = itertools.count()

    def send(self, on: _native.Operations, timeout: float | None, pieces: list[Any], to: int, tag: int) -> Steps:
        head, *parts = pieces
        if not parts:
            return Steps(self._parent, on.send(head, to, tag), lambda _: ())
        own_tag = next(self._tags) % 2**32

        def send_parts(_: None) -> list[_native.Request[Any]]:
            on_parts = self._operations(timeout)
            return [on_parts.send(part, to, own_tag) for part in parts]

        # It is synchronous, so that both ranks start on the parts, and on their time limit, together.
        first = on.send(_WITH_PARTS.pack(_MARK, own_tag, len(parts)) + head, to, tag, True)
        return Steps(self._parent, first, send_parts)

    def receive(self, head: _native.Request[Any], timeout: float | None) -> Steps:
        def receive_parts(message: tuple[_native.Memory, tuple[int, ...]]) -> list[_native.Request[Any]]:
            memory, (source, *_) = message
            if not _has_parts(memory):
                return []
            _, tag, count = _WITH_PARTS.unpack_from(memory)
            on_parts = self._operations(timeout)
            return [on_parts.recv_bytes(source, tag, False) for _ in range(count)]

        return Steps(self._parent, head, receive_parts)

    def abort(self, reason: str) -> None:
        if self._group:
            self._group.abort(reason)

    def close(self) -> None:
        if self._group:
            with suppress(Error):  # The first group reports it.
                self._group.close()

    def _operations(self, timeout: float | None) -> _native.Operations:
        with self._lock:
            if not self._group:
                # A subgroup's id comes from the tag too, so this one never shifts the ids of the user's.
                self._group = self._parent.with_tag(2**32 - 1).subgroup(range(self._parent.size))
                self._group.close_at_exit()
        # Parts that time out lose their object, so the short limit of a rank that polls must not apply to them.
        usual = self._parent.timeout
        limit = None if timeout is None or usual is None else max(timeout, usual)
        return self._group.with_timeout(limit).operations(False)


def load_messages(messages: Sequence[tuple[_native.Memory, object]]) -> Any:
    head, *parts = (memory for memory, _ in messages)
    return load([memoryview(head)[_WITH_PARTS.size if _has_parts(head) else 0 :], *parts])


def _has_parts(head: _native.Memory) -> bool:
    view = memoryview(head)
    return len(view) >= _WITH_PARTS.size and view[: len(_MARK)] == _MARK
