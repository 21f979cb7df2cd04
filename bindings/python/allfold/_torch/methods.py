"""PyTorch's collective methods: what it calls them elsewhere, and the forms in which they take arguments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

Options: TypeAlias = Any
"""One of PyTorch's classes such as `AllreduceOptions`, which have no base in common."""

_FIELDS = {"op": "reduceOp", "root": "rootRank", "timeout": "timeout"}


@dataclass(frozen=True, slots=True)
class Method:
    title: str
    """Its name in a profile, which is Gloo's."""
    op_type: str
    """Its member of PyTorch's `OpType`."""
    options: type = object
    depths: tuple[int, ...] = ()
    """For each argument before the options, how many lists lie around its tensors."""
    settings: tuple[str, ...] = ("timeout",)
    """What the short form takes in place of the options."""

    def full_form(self, given: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
        """The arguments of a call such as `allreduce(tensor, op)`, as in `allreduce([tensor], options)`.

        PyTorch's own methods take both, and a method written in Python hides them.
        """
        count = len(self.depths)
        options = named.pop("opts", None)
        settings = {name: named.pop(name) for name in self.settings if name in named}
        # Every method takes outputs before inputs, and tensors before split sizes.
        order = sorted(named, key=lambda name: ("split" in name, not name.startswith("output")))
        data, rest = [*given[:count], *(named[name] for name in order)], given[count:]
        if len(data) != count or len(rest) > len(self.settings):
            raise TypeError(f"{self.title} takes {count} arguments, and then options or {', '.join(self.settings)}")
        if rest and isinstance(rest[0], self.options):
            options = rest[0]
        elif options is None:
            options = self.options()
            for name, value in (dict(zip(self.settings, rest, strict=False)) | settings).items():
                if value is not None:
                    setattr(options, _FIELDS[name], value)
        return (*map(_nested, data, self.depths), options)


def _nested(value: Any, depth: int) -> Any:
    if depth == 1 and isinstance(value, Tensor):
        return [value]
    return [value] if depth == 2 and value and isinstance(value[0], Tensor) else value


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


_OP, _ROOT = ("op", "timeout"), ("root", "timeout")
_GATHER_ALL, _SCATTER_SUM = c10d.AllgatherOptions, dist.ReduceScatterOptions

COLLECTIVES = {
    "barrier": Method("barrier", "BARRIER", dist.BarrierOptions),
    "broadcast": Method("broadcast", "BROADCAST", dist.BroadcastOptions, (1,), _ROOT),
    "allreduce": Method("all_reduce", "ALLREDUCE", dist.AllreduceOptions, (1,), _OP),
    "allreduce_coalesced": Method("all_reduce", "ALLREDUCE", c10d.AllreduceCoalescedOptions, (1,)),
    "reduce": Method("reduce", "REDUCE", dist.ReduceOptions, (1,), ("root", *_OP)),
    "allgather": Method("all_gather", "ALLGATHER", _GATHER_ALL, (2, 1)),
    "allgather_coalesced": Method("all_gather", "ALLGATHER_COALESCED", _GATHER_ALL, (2, 1)),
    "all_gather_single": Method("all_gather", "ALLGATHER", _GATHER_ALL, (0, 0)),
    "all_gather_single_coalesced": Method("all_gather", "ALLGATHER_COALESCED", _GATHER_ALL, (1, 1)),
    "gather": Method("gather", "GATHER", dist.GatherOptions, (2, 1), _ROOT),
    "gather_single": Method("gather", "GATHER", dist.GatherOptions, (0, 0), _ROOT),
    "scatter": Method("scatter", "SCATTER", dist.ScatterOptions, (1, 2), _ROOT),
    "reduce_scatter": Method("reduce_scatter", "REDUCE_SCATTER", _SCATTER_SUM, (1, 2), _OP),
    "reduce_scatter_single": Method("reduce_scatter", "_REDUCE_SCATTER_BASE", _SCATTER_SUM, (0, 0), _OP),
    "reduce_scatter_single_coalesced": Method("reduce_scatter", "COALESCED", _SCATTER_SUM, (1, 1), _OP),
    "all_to_all_single": Method("all_to_all", "ALLTOALL", dist.AllToAllOptions, (0, 0, 0, 0)),
    "alltoall": Method("all_to_all", "ALLTOALL", dist.AllToAllOptions, (1, 1)),
}
SEND, RECV = Method("send", "SEND"), Method("recv", "RECV")
RECV_ANY = Method("recvAnySource", "RECVANYSOURCE")
OTHER = Method("other", "UNKNOWN")
