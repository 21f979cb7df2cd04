"""Every collective and message, each declared once for blocking and non-blocking use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from allfold import _native
from allfold._errors import BAD_ARGUMENT, refusal
from allfold._request import Received

if TYPE_CHECKING:
    from allfold._native import _Array, _Counts, _Op

_Nothing = TypeVar("_Nothing")
_Received = TypeVar("_Received")
_Bytes = TypeVar("_Bytes")
_AllBytes = TypeVar("_AllBytes")


class Operations(ABC, Generic[_Nothing, _Received, _Bytes, _AllBytes]):
    """The type's parameters are what the four kinds of call return."""

    def __init__(self, group: _native.Group, blocks: bool) -> None:
        self._group = group
        self._operations = group.operations(blocks)

    @abstractmethod
    def _follow(self, request: _native.Request[Any], convert: Callable[[Any], Any] | None) -> Any:
        """What to return for a call that has started."""

    def _call(self, name: str, *arguments: object, convert: Callable[[Any], Any] | None = None) -> Any:
        try:
            request = getattr(self._operations, name)(*arguments)
        except BAD_ARGUMENT as error:
            if name not in ("send", "recv"):
                self._operations.forfeit()
            raise refusal(name, error) from error
        return self._follow(request, convert)

    def _collective(self, name: str, *arguments: object) -> _Nothing:
        nothing: _Nothing = self._call(name, *arguments)
        return nothing

    def barrier(self) -> _Nothing:
        """Finishes once every rank has entered it."""
        return self._collective("barrier")

    def broadcast(self, array: _Array, root: int = 0) -> _Nothing:
        """Copies the root's `array` into every other rank's. It must be writable on the root too."""
        return self._collective("broadcast", array, root)

    def broadcast_bytes(self, data: _Array | None, root: int = 0) -> _Bytes:
        """Gives the root's `data` as `bytes`, whatever its length. The other ranks may pass `None`."""
        result: _Bytes = self._call("broadcast_bytes", data, root)
        return result

    def all_reduce(self, array: _Array, op: _Op = "sum", *, out: _Array | None = None) -> _Nothing:
        """Replaces `array`, or else fills `out`, with the element-wise reduction of every rank's `array`."""
        if out is None:
            return self._collective("all_reduce", array, op)
        return self._collective("all_reduce_into", array, out, op)

    def all_reduce_many(self, arrays: Sequence[_Array], op: _Op = "sum") -> _Nothing:
        """All-reduces each of `arrays`, which have one dtype, in far fewer messages than one call each."""
        return self._collective("all_reduce_many", arrays, op)

    def reduce(self, array: _Array, op: _Op = "sum", root: int = 0) -> _Nothing:
        """Replaces the root's `array` by the reduction of every rank's. The others stay as they are."""
        return self._collective("reduce", array, op, root)

    def reduce_scatter(self, array: _Array, out: _Array, op: _Op = "sum", *, counts: _Counts = None) -> _Nothing:
        """Reduces every rank's `array`, and gives rank `r` block `r`: an equal share, or `counts[r]` elements."""
        return self._collective("reduce_scatter", array, out, op, counts)

    def scan(self, array: _Array, op: _Op = "sum", *, exclusive: bool = False) -> _Nothing:
        """Replaces `array` by the reduction of the ranks up to this one.

        If `exclusive`, this rank is left out, and rank 0's array stays as it is.
        """
        return self._collective("scan", array, op, exclusive)

    def all_gather(self, array: _Array, out: _Array, *, counts: _Counts = None) -> _Nothing:
        """Fills `out` with every rank's `array` in turn. They are of one length, or rank `r`'s is `counts[r]`."""
        return self._collective("all_gather", array, out, counts)

    def all_gather_bytes(self, data: _Array) -> _AllBytes:
        """Gives a list of every rank's `data` as `bytes`, whatever their lengths."""
        result: _AllBytes = self._call("all_gather_bytes", data)
        return result

    def gather(self, array: _Array, out: _Array | None, root: int = 0, *, counts: _Counts = None) -> _Nothing:
        """Like `all_gather`, into the root's `out` alone.

        If the root gives `counts`, the other ranks must too, though theirs are not read and may be empty.
        """
        return self._collective("gather", array, out, root, counts)

    def scatter(self, array: _Array | None, out: _Array, root: int = 0, *, counts: _Counts = None) -> _Nothing:
        """Gives rank `r` block `r` of the root's `array`. `counts` are as for `gather`."""
        return self._collective("scatter", array, out, root, counts)

    def all_to_all(
        self, array: _Array, out: _Array, *, input_counts: _Counts = None, output_counts: _Counts = None
    ) -> _Nothing:
        """Sends block `r` of `array` to rank `r`, and fills block `r` of `out` from it."""
        return self._collective("all_to_all", array, out, input_counts, output_counts)

    def send(self, array: _Array, to: int, tag: int = 0) -> _Nothing:
        """Sends the array's bytes to rank `to`. Messages from one rank under one tag arrive in order."""
        nothing: _Nothing = self._call("send", array, to, tag)
        return nothing

    def recv(self, array: _Array, source: int | Sequence[int] | None = None, tag: int = 0) -> _Received:
        """Receives into the front of `array` from one rank, from any of several, or from any other rank."""
        if source is None:
            source = other_ranks(self._group)
        sources = source if hasattr(source, "__len__") else [source]
        received: _Received = self._call("recv", array, sources, tag, convert=lambda facts: Received(*facts))
        return received


def other_ranks(group: _native.Group) -> list[int]:
    """Whom a receive from anyone waits for. With this rank among them, it would outlive all the others."""
    return [rank for rank in range(group.size) if rank != group.rank] or [group.rank]
