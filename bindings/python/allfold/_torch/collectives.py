"""PyTorch's collectives, as the library's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from datetime import timedelta
from sys import _getframe
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

from allfold import _native
from allfold._errors import BAD_ARGUMENT, Error, TimedOutError, is_from_the_call, refusal
from allfold._native import Operations, Reduction, Span
from allfold._tensors import element_of
from allfold._torch import profiler, sparse, versions
from allfold._torch.call import Call, explained
from allfold._torch.methods import COLLECTIVES, OTHER, Method, Options, tensors_in
from allfold._torch.tensors import host_copy, is_plain, lengths, only, overlap, split_lengths
from allfold._torch.work import Work

if TYPE_CHECKING:
    Requests: TypeAlias = Sequence[_native.Request[Any]]

Tensors: TypeAlias = list[Tensor]

_ZERO = timedelta(0)
_ON_ONE_RANK: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}
"""How each reduction combines the tensors of a rank that gives several."""
# A `ReduceOp` hashes to its number, which is the quickest way to read that.
_REDUCTIONS = {hash(dist.ReduceOp(getattr(dist.ReduceOp, name))): Reduction(name) for name in _ON_ONE_RANK}
_ALL_REDUCE = inspect.unwrap(dist.all_reduce).__code__


def _reduction(options: Options) -> Reduction:
    op = options.reduceOp
    if reduction := _REDUCTIONS.get(hash(op)):
        return reduction
    if op.op != dist.ReduceOp.PREMUL_SUM:
        raise ValueError(f"{op.op} is not a reduction")
    return Reduction.premultiplied_sum(versions.premultiplier(op))


def _collective(start: Callable[..., Requests]) -> Callable[..., Work]:
    """Makes a method for PyTorch of one that starts the requests, given the call and where to start them."""
    name = start.__name__.lstrip("_")
    method = COLLECTIVES[name]
    count = len(method.depths)

    @functools.wraps(start)
    def run(self: Collectives, *arguments: Any, **named: Any) -> Work:
        if named or len(arguments) != count + 1 or type(arguments[count]) is not method.options:
            arguments = method.full_form(arguments, named)
        options, call = arguments[count], Call()
        timeout, blocks = options.timeout, versions.blocks(options)
        if timeout > _ZERO:
            on = self._within(timeout, blocks)
        else:
            timeout, on = self._timeout, self._blocking if blocks else self._nonblocking
        work = self._new_work(call, method, timeout, arguments[count - 1 if count < 3 else 1])
        try:
            call.requests = start(self, call, on, *arguments)
        except Exception as error:
            # Whatever went wrong, the ranks that made this call must not get the next one's data.
            sequence = on.forfeit(method.title)
            # The staged outputs hold no result, and must not be copied back.
            call.epilogue.clear()
            work.run()
            if not isinstance(error, BAD_ARGUMENT):
                raise
            raise refusal(name, error, sequence) from error
        if blocks:
            work.run()
        else:
            self._run_in_background(work, call)
        return work

    return run


class _Unconnected:
    """Stands for the group and its operations until the ranks have met."""

    def __getattr__(self, _: str) -> Any:
        raise Error("the group has no ranks yet: with `enable_reconfigure`, call `reconfigure` first")


class Collectives(versions.BackendBase):
    """Where only some ranks know whether the blocks are equal, all use the library's uneven form."""

    def __init__(self, asked_as: str, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self.asked_as = asked_as
        """The name by which the program asked for this backend."""
        self._rank, self._size, self._timeout = rank, size, timeout
        unconnected: Any = _Unconnected()
        self._group: _native.Group = unconnected
        self._blocking: Operations = unconnected
        self._nonblocking: Operations = unconnected
        self._direct: Operations[Any] = unconnected
        self._in_flight: dict[Call, None] = {}
        self._batch: list[Call] | None = None
        self._sequence = 0

    def rank(self) -> int:
        return self._rank

    def size(self) -> int:
        return self._size

    def _get_sequence_number_for_group(self) -> int:
        return self._sequence

    def start_coalescing(self, _: object = None) -> None:
        """Calls still start at once. The batch only gives them one Work."""
        self._batch = []

    def end_coalescing(self, _: object = None) -> Work:
        call = Call()
        call.follow(self._batch or ())
        self._batch = None
        work = Work(call, OTHER, self._sequence, self._timeout)
        work.run_in_background({})
        return work

    def _is_connected(self) -> bool:
        return isinstance(self._group, _native.Group)

    def _use(self, group: _native.Group) -> None:
        self._group, self._rank, self._size = group, group.rank, group.size
        self._blocking, self._nonblocking = self._within(self._timeout, True), self._within(self._timeout, False)
        self._direct = group.with_timeout(self._timeout.total_seconds()).blocking_operations()

    def _within(self, timeout: timedelta, blocks: bool) -> Operations:
        return self._group.with_timeout(timeout.total_seconds()).operations(blocks)

    def _new_work(
        self, call: Call, method: Method, timeout: timedelta, inputs: object, peers: tuple[int, ...] = ()
    ) -> Work:
        self._sequence += 1
        event = profiler.Event(f"{self.asked_as}:{method.title}", tensors_in(inputs)) if profiler.is_on() else None
        return Work(call, method, self._sequence, timeout, event, peers)

    def _run_in_background(self, work: Work, call: Call) -> None:
        if self._batch is not None:
            self._batch.append(call)
        work.run_in_background(self._in_flight)

    def _collectives_in_flight(self) -> list[Call]:
        return [call for call in list(self._in_flight) if not call.is_message]

    @_collective
    def barrier(self, call: Call, on: Operations, _: Options) -> Requests:
        # Programs use a barrier in place of waiting for earlier collectives, as Gloo lets them.
        call.follow(self._collectives_in_flight(), shares_errors=False)
        return (on.barrier(),)

    @_collective
    def broadcast(self, call: Call, on: Operations, tensors: Tensors, options: Options) -> Requests:
        root, index = options.rootRank, options.rootTensor
        if not 0 <= index < len(tensors):
            raise ValueError(f"its root tensor is number {index}, of {len(tensors)}")
        span = call.update(tensors[index], writes=root != self._rank)
        if others := [*tensors[:index], *tensors[index + 1 :]]:
            call.outputs.clear()
            call.add_outputs(tensors)
            call.assign_later(others, [tensors[index]] * len(others))
        return (on.broadcast(span, root),)

    def allreduce(self, *arguments: Any, **named: Any) -> dist.Work:
        """A blocking `dist.all_reduce` of a plain tensor is the commonest call, and needs no Work of its own."""
        caller = _getframe().f_back
        if not caller or caller.f_code is not _ALL_REDUCE or profiler.is_on():
            return self._allreduce(*arguments, **named)
        [tensor], options = arguments
        reduction = _REDUCTIONS.get(hash(options.reduceOp))
        if not reduction or not versions.blocks(options) or not is_plain(tensor):
            return self._allreduce(*arguments)
        self._sequence += 1
        try:
            self._direct.all_reduce_at(tensor.data_ptr(), tensor.nbytes, element_of(tensor.dtype), reduction)
        except TimedOutError as error:
            raise explained(error) from None
        except BAD_ARGUMENT as error:
            if is_from_the_call(error):
                raise
            raise refusal("allreduce", error, self._direct.forfeit("all_reduce")) from error
        return versions.FINISHED

    @_collective
    def _allreduce(self, call: Call, on: Operations, tensors: Tensors, options: Options) -> Requests:
        reduction = _reduction(options)
        if len(tensors) == 1 and not tensors[0].is_sparse:
            return (on.all_reduce(call.update(tensors[0]), reduction),)
        if len({(tensor.shape, tensor.dtype, tensor.layout) for tensor in tensors}) != 1:
            raise ValueError("it takes one tensor, or several of one shape and dtype")
        call.add_outputs(tensors)
        if not tensors[0].is_sparse:
            combine = _ON_ONE_RANK.get(options.reduceOp.op.name, torch.add)
            own = functools.reduce(combine, map(host_copy, tensors))
            call.assign_later(tensors, [own] * len(tensors))
            return (on.all_reduce(call.read(own), reduction),)
        if options.reduceOp != dist.ReduceOp.SUM:
            raise ValueError("sparse tensors can only be summed")
        request = on.all_gather_bytes(sparse.pack(functools.reduce(torch.add, tensors)))
        call.epilogue.append(lambda: sparse.assign_sum(tensors, request.wait()))
        return (request,)

    allreduce_sparse = _allreduce

    @_collective
    def allreduce_coalesced(self, call: Call, on: Operations, tensors: Tensors, options: Options) -> Requests:
        copies = overlap(tensors)
        return on.all_reduce_mixed([call.update(tensor, copies=copies) for tensor in tensors], _reduction(options))

    @_collective
    def reduce(self, call: Call, on: Operations, tensors: Tensors, options: Options) -> Requests:
        root = options.rootRank
        return (on.reduce(call.update(only(tensors), writes=root == self._rank), _reduction(options), root),)

    @_collective
    def allgather(self, call: Call, on: Operations, outputs: list[Tensors], inputs: Tensors, _: Options) -> Requests:
        # A rank may give several inputs. Then it has as many lists of outputs, which all get the same.
        if not inputs or len(outputs) != len(inputs):
            raise ValueError(f"it has {len(inputs)} inputs, but {len(outputs)} lists of outputs")
        blocks, *others = outputs
        input, output = call.read_all(inputs), call.write_all(blocks)
        for other in others:
            call.add_outputs(other)
            call.assign_later(other, blocks)
        return (on.all_gather(input, output, None if others else self._uneven(blocks)),)

    @_collective
    def allgather_coalesced(
        self, call: Call, on: Operations, outputs: list[Tensors], inputs: Tensors, _: Options
    ) -> Requests:
        # There is a list for each rank, with a tensor for each input.
        if any(lengths(of_rank) != lengths(inputs) for of_rank in outputs):
            raise ValueError("each rank's list of outputs must have the sizes of the inputs")
        if len({input.dtype for input in inputs}) > 1:
            pairs = zip(inputs, zip(*outputs, strict=True), strict=True)
            spans = [(call.read(input), call.write_all(blocks)) for input, blocks in pairs]
            return [on.all_gather(input, output, None) for input, output in spans]
        blocks = [tensor for of_rank in outputs for tensor in of_rank]
        return (on.all_gather(call.read_all(inputs), call.write_all(blocks), None),)

    @_collective
    def all_gather_single(self, call: Call, on: Operations, output: Tensor, input: Tensor, _: Options) -> Requests:
        return (on.all_gather(call.read(input), call.write(output), None),)

    @_collective
    def all_gather_single_coalesced(
        self, call: Call, on: Operations, outputs: Tensors, inputs: Tensors, _: Options
    ) -> Requests:
        return [on.all_gather(input, output, None) for input, output in _pairs(call, inputs, outputs)]

    @_collective
    def gather(self, call: Call, on: Operations, outputs: list[Tensors], inputs: Tensors, options: Options) -> Requests:
        blocks = outputs[0] if outputs else []
        output = call.write_all(blocks) if blocks else None
        return (on.gather(call.read(only(inputs)), output, options.rootRank, lengths(blocks)),)

    @_collective
    def gather_single(self, call: Call, on: Operations, output: Tensor, input: Tensor, options: Options) -> Requests:
        span = call.write(output) if options.rootRank == self._rank else None
        return (on.gather(call.read(input), span, options.rootRank, None),)

    @_collective
    def scatter(
        self, call: Call, on: Operations, outputs: Tensors, inputs: list[Tensors], options: Options
    ) -> Requests:
        blocks = inputs[0] if inputs else []
        input = call.read_all(blocks) if blocks else None
        return (on.scatter(input, call.write(only(outputs)), options.rootRank, lengths(blocks)),)

    @_collective
    def reduce_scatter(
        self, call: Call, on: Operations, outputs: Tensors, inputs: list[Tensors], options: Options
    ) -> Requests:
        if len(inputs) != 1:
            raise ValueError(f"it takes one list of inputs, not {len(inputs)}")
        blocks = inputs[0]
        input, output = call.read_all(blocks), call.write(only(outputs))
        return (on.reduce_scatter(input, output, _reduction(options), self._uneven(blocks)),)

    @_collective
    def reduce_scatter_single(
        self, call: Call, on: Operations, output: Tensor, input: Tensor, options: Options
    ) -> Requests:
        return (on.reduce_scatter(call.read(input), call.write(output), _reduction(options), None),)

    @_collective
    def reduce_scatter_single_coalesced(
        self, call: Call, on: Operations, outputs: Tensors, inputs: Tensors, options: Options
    ) -> Requests:
        reduction = _reduction(options)
        return [on.reduce_scatter(input, output, reduction, None) for input, output in _pairs(call, inputs, outputs)]

    @_collective
    def all_to_all_single(
        self,
        call: Call,
        on: Operations,
        output: Tensor,
        input: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        _: Options,
    ) -> Requests:
        sent = split_lengths(input, input_rows, self._size)
        received = split_lengths(output, output_rows, self._size)
        return (on.all_to_all(call.read(input), call.write(output), sent, received),)

    @_collective
    def alltoall(self, call: Call, on: Operations, outputs: Tensors, inputs: Tensors, _: Options) -> Requests:
        return (on.all_to_all(call.read_all(inputs), call.write_all(outputs), lengths(inputs), lengths(outputs)),)

    def _uneven(self, blocks: Tensors) -> list[int] | None:
        """The blocks' lengths, unless there is an equal one for each rank."""
        counts = lengths(blocks)
        return None if counts == counts[:1] * self._size else counts


def _pairs(call: Call, inputs: Tensors, outputs: Tensors) -> list[tuple[Span, Span]]:
    """Lends every tensor before any request starts, so that a refusal leaves none running."""
    if len(inputs) != len(outputs):
        raise ValueError(f"it has {len(inputs)} inputs, but {len(outputs)} outputs")
    return [(call.read(input), call.write(output)) for input, output in zip(inputs, outputs, strict=True)]
