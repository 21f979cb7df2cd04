"""Every collective, each declared once for blocking and non-blocking use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from allfold import _blocks, _objects, _outputs
from allfold._messages import Bytes, Envelope, Messages, Nothing, Value
from allfold._scalars import IS_SCALAR, boxed

if TYPE_CHECKING:
    from allfold._native import _Array, _Counts, _Op

AllBytes = TypeVar("AllBytes")


class Operations(Messages[Nothing, Envelope, Bytes, Value], Generic[Nothing, Envelope, Bytes, AllBytes, Value]):
    """A call that fills `out` gives `None`. Without `out` it gives a new array, joined or cut along the first axis."""

    def barrier(self) -> Nothing:
        """Finishes once every rank has entered it."""
        nothing: Nothing = self._call("barrier", self._operations.barrier, convert=self._write_back)
        return nothing

    def broadcast(self, array: _Array, root: int = 0) -> Nothing:
        """Copies the root's `array` into every other rank's."""
        nothing: Nothing = self._call("broadcast", self._operations.broadcast, array, root)
        return nothing

    def broadcast_bytes(self, data: _Array | None, root: int = 0) -> Bytes:
        """Gives the root's `data` as `bytes`, whatever its length. The other ranks may pass `None`."""
        result: Bytes = self._call("broadcast_bytes", self._operations.broadcast_bytes, data, root)
        return result

    def all_reduce(self, array: _Array, op: _Op = "sum", *, out: _Array | None = None) -> Value:
        """Replaces `array`, or else fills `out`, with the element-wise reduction of every rank's `array`.

        For a scalar, it gives the result.
        """
        result: Value
        if out is None and IS_SCALAR[type(array)]:
            return self._reduce_scalar("all_reduce", True, array, op)
        # This is `_call`, whose frame would be a tenth of a small all-reduce.
        try:
            if out is None:
                made = self._operations.all_reduce(array, op)
            else:
                made = self._operations.all_reduce_into(array, out, op)
        except Exception as error:
            self._give_up_turn("all_reduce", error)
            raise
        result = made if made is None else self._follow(made, None)  # type: ignore[assignment]
        return result

    def all_reduce_many(self, arrays: Sequence[_Array], op: _Op = "sum") -> Nothing:
        """All-reduces each of `arrays`, which have one dtype, in far fewer messages than one call each."""
        nothing: Nothing = self._call("all_reduce_many", self._operations.all_reduce_many, arrays, op)
        return nothing

    def reduce(self, array: _Array, op: _Op = "sum", root: int = 0, *, out: _Array | None = None) -> Value:
        """Replaces the root's `array`, or else fills its `out`, with the reduction of every rank's `array`.

        For a scalar, it gives the root the result.
        """
        result: Value
        if out is not None:
            result = self._call("reduce", self._operations.reduce_into, array, out, op, root)
        elif IS_SCALAR[type(array)]:
            result = self._reduce_scalar("reduce", root == self._group.rank, array, op, root)
        else:
            result = self._call("reduce", self._operations.reduce, array, op, root)
        return result

    def scan(self, array: _Array, op: _Op = "sum", *, exclusive: bool = False) -> Value:
        """Replaces `array` by the reduction of the ranks up to this one. For a scalar, it gives the result.

        If `exclusive`, this rank is left out, and rank 0 gets no result: its array stays as it is.
        """
        name = "exclusive_scan" if exclusive else "scan"
        if IS_SCALAR[type(array)]:
            return self._reduce_scalar(name, not exclusive or self._group.rank > 0, array, op, exclusive)
        result: Value = self._call(name, self._operations.scan, array, op, exclusive)
        return result

    def reduce_scatter(
        self, array: _Array, out: _Array | None = None, op: _Op = "sum", *, counts: _Counts = None
    ) -> Value:
        """Reduces every rank's `array`, and gives rank `r` block `r`: an equal share, or `counts[r]` elements."""
        group = self._group
        length = lambda own: _outputs.block_lengths(own, counts, group.size)[group.rank]
        return self._transfer("reduce_scatter", array, out, length, op, counts)

    def all_gather(self, array: _Array, out: _Array | None = None, *, counts: _Counts = None) -> Value:
        """Gives every rank's `array` in turn. They are of one length, or rank `r`'s is `counts[r]`."""
        return self._transfer("all_gather", array, out, self._gathered(counts), counts)

    def all_gather_bytes(self, data: _Array) -> AllBytes:
        """Gives a list of every rank's `data` as `bytes`, whatever their lengths."""
        result: AllBytes = self._call("all_gather_bytes", self._operations.all_gather_bytes, data)
        return result

    def gather(self, array: _Array, out: _Array | None = None, root: int = 0, *, counts: _Counts = None) -> Value:
        """Like `all_gather`, for the root alone.

        If the root gives `counts`, the other ranks must too, though theirs are not read and may be empty.
        """
        length = self._gathered(counts) if root == self._group.rank else None
        return self._transfer("gather", array, out, length, root, counts)

    def scatter(
        self, array: _Array | None, out: _Array | None = None, root: int = 0, *, counts: _Counts = None
    ) -> Value:
        """Gives rank `r` block `r` of the root's `array`. `counts` are as for `gather`.

        Either all ranks give `out`, or none does. Then the root tells the others the dtype and shape.
        """
        result: Value
        if out is not None:
            result = self._call("scatter", self._operations.scatter, array, out, root, counts)
            return result
        rank, size = self._group.rank, self._group.size
        if rank != root:
            return self._move("scatter", [], root, lambda got: _blocks.load(*got[rank]))

        def cut() -> tuple[object, list[list[Any]]]:
            blocks = _blocks.dump(array, counts, size, _objects.large_among(size))
            own, blocks[rank] = _blocks.load(*blocks[rank]), [b""]
            return own, blocks

        own, given = self._prepared("scatter", cut)
        return self._move("scatter", given, root, lambda _: own)

    def all_to_all(
        self, array: _Array, out: _Array | None = None, *, input_counts: _Counts = None, output_counts: _Counts = None
    ) -> Value:
        """Sends block `r` of `array` to rank `r`, and fills block `r` of the result from it."""
        length = lambda own: own if output_counts is None else sum(output_counts)
        return self._transfer("all_to_all", array, out, length, input_counts, output_counts)

    def broadcast_object(self, value: object = None, root: int = 0) -> Value:
        """Gives the root's `value`, which can be anything that can be pickled.

        As in all the calls on objects, large arrays inside it are not copied, and a rank gets back its own object
        itself. Unpickling can run any code, so these calls trust the other ranks.
        """
        if self._group.rank == root:
            given = [self._prepared("broadcast_object", _objects.dump, value)]
            return self._move("broadcast_object", given, root, lambda _: value)
        return self._move("broadcast_object", [], root, lambda got: _objects.load(got[0]))

    def all_gather_object(self, value: object) -> Value:
        """Gives a list of every rank's `value`."""
        given = [self._prepared("all_gather_object", _objects.dump, value)]
        return self._move("all_gather_object", given, 0, lambda got: _load_all(got, value))

    def gather_object(self, value: object, root: int = 0) -> Value:
        """Gives the root a list of every rank's `value`, and the others `None`."""
        if self._group.rank == root:
            return self._move("gather_object", [[b""]], root, lambda got: _load_all(got, value))
        given = [self._prepared("gather_object", _objects.dump, value, _objects.large_among(self._group.size))]
        return self._move("gather_object", given, root, lambda _: None)

    def scatter_object(self, values: Sequence[object] | None = None, root: int = 0) -> Value:
        """Gives rank `r` item `r` of the root's `values`, which has one for each rank."""
        rank, size = self._group.rank, self._group.size
        if rank != root:
            return self._move("scatter_object", [], root, lambda got: _objects.load(got[rank]))

        def dump_each() -> tuple[object, list[list[Any]]]:
            if len(each := [] if values is None else list(values)) != size:
                raise ValueError(f"the root must give a value for each of the {size} ranks, and has {len(each)}")
            large = _objects.large_among(size)
            return each[rank], [[b""] if to == rank else _objects.dump(it, large) for to, it in enumerate(each)]

        own, given = self._prepared("scatter_object", dump_each)
        return self._move("scatter_object", given, root, lambda _: own)

    def _write_back(self, _: None) -> None:
        """Programs take a barrier for the end of earlier calls, so it must not overtake their staged results."""
        self._membership.in_flight.unfinished()

    def _move(self, name: str, given: list[list[Any]], root: int, convert: Callable[[Any], Any]) -> Value:
        result: Value = self._call(name, self._operations.move_objects, name, given, root, convert=convert)
        return result

    def _reduce_scalar(self, name: str, has_result: bool, scalar: object, op: _Op, *rest: object) -> Value:
        box, read = self._prepared(name, boxed, scalar, op)
        make = getattr(self._operations, name.removeprefix("exclusive_"))
        result: Value = self._call(name, make, box, op, *rest, convert=lambda _: read() if has_result else None)
        return result

    def _transfer(
        self, name: str, array: _Array, out: _Array | None, length: Callable[[int], int] | None, *rest: object
    ) -> Value:
        """Without `out`, it makes one whose `length` follows from the array's, unless this rank has no output."""
        new = None
        if out is None and length:
            out = new = self._prepared(name, _outputs.new, array, length)
        convert = None if new is None else lambda _: new
        result: Value = self._call(name, getattr(self._operations, name), array, out, *rest, convert=convert)
        return result

    def _gathered(self, counts: _Counts) -> Callable[[int], int]:
        return lambda own: own * self._group.size if counts is None else sum(counts)


def _load_all(got: Sequence[Sequence[Any]], own: object) -> list[Any]:
    return [_objects.load(pieces) if pieces else own for pieces in got]
