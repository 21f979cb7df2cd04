"""PyTorch's collectives, as the library's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeAlias

import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Backend

from allfold import _native
from allfold._errors import BAD_ARGUMENT, refusal
from allfold._in_flight import InFlight
from allfold._native import Operations, Reduction, Span
from allfold._torch import sparse
from allfold._torch.call import Call
from allfold._torch.tensors import lengths, only, split_lengths
from allfold._torch.work import Work

if TYPE_CHECKING:
    Requests: TypeAlias = Sequence[_native.Request[Any]]

Tensors: TypeAlias = list[Tensor]
Options: TypeAlias = Any
"""One of PyTorch's classes such as `AllreduceOptions`, which have no base in common."""

_ZERO = timedelta(0)
_REDUCTIONS = {
    int(getattr(dist.ReduceOp, name)): Reduction(name)
    for name in ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR")
}
_SUM = _REDUCTIONS[dist.ReduceOp.SUM.value]


def _reduction(options: Options) -> Reduction:
    op = options.reduceOp
    if reduction := _REDUCTIONS.get(int(op.op)):
        return reduction
    if op.op != dist.ReduceOp.PREMUL_SUM:
        raise ValueError(f"{op.op} is not a reduction")
    return Reduction.premultiplied_sum(float(op.factor))


def _collective(start: Callable[..., Requests]) -> Callable[..., Work | None]:
    """Makes a method for PyTorch of one that starts the requests, given the call and where to start them."""

    @wraps(start)
    def method(self: Collectives, *arguments: Any) -> Work | None:
        options, call = arguments[-1], Call()
        timeout, blocks = options.timeout, not options.asyncOp
        if timeout > _ZERO:
            on = self._within(timeout, blocks)
        else:
            on = self._blocking if blocks else self._nonblocking
        self._sequence += 1
        try:
            call.requests = start(self, call, on, *arguments)
        except BAD_ARGUMENT as error:
            on.forfeit()
            raise refusal(start.__name__, error) from error
        if not blocks:
            return Work(call, self._in_flight)
        call.run()
        return None

    return method


class Collectives(Backend):
    """Where only some ranks know whether the blocks are equal, all use the library's uneven form."""

    def __init__(self, group: _native.Group) -> None:
        super().__init__(group.rank, group.size)
        self._group = group
        self._blocking, self._nonblocking = group.operations(blocks=True), group.operations(blocks=False)
        self._in_flight: InFlight[Call] = InFlight()
        self._sequence = 0

    def _get_sequence_number_for_group(self) -> int:
        return self._sequence

    def _within(self, timeout: timedelta, blocks: bool) -> Operations:
        return self._group.with_timeout(timeout.total_seconds()).operations(blocks)

    @_collective
    def barrier(self, call: Call, on: Operations, _: Options) -> Requests:
        # Programs use a barrier in place of waiting for earlier collectives, as Gloo lets them.
        earlier = [other for other in self._in_flight.unfinished() if not other.is_message]
        call.follow(earlier)
        return (on.barrier(),)

    @_collective
    def broadcast(self, call: Call, on: Operations, tensors: Tensors, options: Options) -> Requests:
        return (on.broadcast(call.update(only(tensors)), options.rootRank),)

    @_collective
    def allreduce(self, call: Call, on: Operations, tensors: Tensors, options: Options) -> Requests:
        tensor, reduction = only(tensors), _reduction(options)
        if not tensor.is_sparse:
            return (on.all_reduce(call.update(tensor), reduction),)
        if reduction is not _SUM:
            raise ValueError("sparse tensors can only be summed")
        request = on.all_gather_bytes(sparse.pack(tensor))
        call.outputs.append(tensor)
        call.epilogue.append(lambda: sparse.assign_sum(tensor, request.wait()))
        return (request,)

    allreduce_sparse = allreduce

    @_collective
    def allreduce_coalesced(self, call: Call, on: Operations, tensors: Tensors, options: Options) -> Requests:
        return on.all_reduce_mixed([call.update(tensor) for tensor in tensors], _reduction(options))

    @_collective
    def reduce(self, call: Call, on: Operations, tensors: Tensors, options: Options) -> Requests:
        return (on.reduce(call.update(only(tensors)), _reduction(options), options.rootRank),)

    @_collective
    def allgather(self, call: Call, on: Operations, outputs: list[Tensors], inputs: Tensors, _: Options) -> Requests:
        [blocks] = outputs
        return (on.all_gather(call.read(only(inputs)), call.write_all(blocks), self._uneven(blocks)),)

    @_collective
    def allgather_coalesced(
        self, call: Call, on: Operations, outputs: list[Tensors], inputs: Tensors, _: Options
    ) -> Requests:
        # There is a list for each rank, with a tensor for each input.
        blocks = [tensor for of_rank in outputs for tensor in of_rank]
        if any(lengths(of_rank) != lengths(inputs) for of_rank in outputs):
            raise ValueError("each rank's list of outputs must have the sizes of the inputs")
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
        span = call.write(output) if options.rootRank == self._group.rank else None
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
        [blocks] = inputs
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
        sent = split_lengths(input, input_rows, self._group.size)
        received = split_lengths(output, output_rows, self._group.size)
        return (on.all_to_all(call.read(input), call.write(output), sent, received),)

    @_collective
    def alltoall(self, call: Call, on: Operations, outputs: Tensors, inputs: Tensors, _: Options) -> Requests:
        return (on.all_to_all(call.read_all(inputs), call.write_all(outputs), lengths(inputs), lengths(outputs)),)

    def _uneven(self, blocks: Tensors) -> list[int] | None:
        """The blocks' lengths, unless there is an equal one for each rank."""
        counts = lengths(blocks)
        return None if counts == counts[:1] * self._group.size else counts


def _pairs(call: Call, inputs: Tensors, outputs: Tensors) -> list[tuple[Span, Span]]:
    """Lends every tensor before any request starts, so that a refusal leaves none running."""
    if len(inputs) != len(outputs):
        raise ValueError(f"it has {len(inputs)} inputs, but {len(outputs)} outputs")
    return [(call.read(input), call.write(output)) for input, output in zip(inputs, outputs, strict=True)]
