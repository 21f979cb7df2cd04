"""Lends tensors to a call.

The library stages any layout itself. PyTorch copies only to join a list, or where the host's memory lacks the values.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import torch
from torch import Tensor

from allfold._errors import Error
from allfold._native import Span
from allfold._tensors import element_of, holds_its_values, span


class CallTensors:
    """The tensors of one call.

    A CUDA tensor is read before the call starts, once its stream has reached that point. It is written on another
    stream, after that point, and the call finishes only when the write has. So a result is ready for any stream.
    """

    __slots__ = ("_cuda_events", "epilogue", "outputs")

    def __init__(self) -> None:
        self.outputs: list[Tensor] = []
        self.epilogue: list[Callable[[], object]] = []
        """What is left to do once the call has succeeded."""
        self._cuda_events: dict[torch.device, torch.cuda.Event] = {}

    def read(self, tensor: Tensor) -> Span:
        return span(tensor if _is_lendable(tensor) else host_copy(tensor))

    def update(self, tensor: Tensor, *, writes: bool = True, copies: bool = False) -> Span:
        """For the call's result, which it reads, and on this rank also `writes`."""
        self.add_outputs([tensor])
        if _is_lendable(tensor) and not copies:
            return span(tensor)
        staged = host_copy(tensor)
        if writes:
            self.assign_later([tensor], [staged])
        return span(staged)

    def read_all(self, tensors: Sequence[Tensor]) -> Span:
        """The tensors' elements, one tensor after another."""
        if joined := _joined(tensors):
            return joined
        staged, blocks = _staging(tensors)
        with torch.inference_mode():
            for block, tensor in zip(blocks, tensors, strict=True):
                block.copy_(tensor)
        return span(staged)

    def write(self, tensor: Tensor) -> Span:
        return self.write_all((tensor,))

    def write_all(self, tensors: Sequence[Tensor]) -> Span:
        """Room for the tensors' elements, all of which the call writes."""
        self.add_outputs(tensors)
        if joined := _joined(tensors):
            return joined
        staged, blocks = _staging(tensors)
        self.assign_later(tensors, blocks)
        return span(staged)

    def add_outputs(self, tensors: Sequence[Tensor]) -> None:
        self.outputs.extend(tensors)
        for tensor in tensors:
            if tensor.is_cuda and tensor.device not in self._cuda_events:
                self._cuda_events[tensor.device] = torch.cuda.current_stream(tensor.device).record_event()

    def assign_later(self, targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
        """Copies each source into its target, which is an output, once the call has succeeded."""
        if lengths(targets) != lengths(sources):
            raise ValueError(f"it has tensors of {lengths(targets)} elements where it needs {lengths(sources)}")

        def assign() -> None:
            # Only this mode may write to every kind of tensor: leaves that require grad, and inference tensors.
            with torch.inference_mode():
                for target, source in zip(targets, sources, strict=True):
                    _assign(target, source.reshape(target.shape))

        self.epilogue.append(assign)

    def cuda_devices(self) -> list[torch.device]:
        return list(self._cuda_events)

    def run_epilogue(self) -> None:
        with ExitStack() as streams:
            for device, event in self._cuda_events.items():
                streams.enter_context(_side_stream(device, event))
            for step in self.epilogue:
                step()


@contextmanager
def _side_stream(device: torch.device, after: torch.cuda.Event) -> Iterator[None]:
    stream = torch.cuda.Stream(device)
    stream.wait_event(after)
    with torch.cuda.stream(stream):
        yield
    stream.synchronize()


def only(tensors: Sequence[Tensor]) -> Tensor:
    if len(tensors) != 1:
        raise ValueError(f"it takes one tensor, not {len(tensors)}")
    return tensors[0]


def lengths(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def split_lengths(tensor: Tensor, rows: Sequence[int], ranks: int) -> list[int]:
    """The elements in each rank's block, which has `rows[rank]` rows, or an equal share if there are none."""
    total = tensor.size(0) if tensor.dim() else 1
    if not rows and total % ranks:
        raise ValueError(f"a tensor of {total} rows does not divide among {ranks} ranks")
    if rows and (sum(rows) != total or min(rows) < 0):
        raise ValueError(f"the split sizes {list(rows)} do not cut up a tensor of {total} rows")
    width = tensor.shape[1:].numel()
    return [count * width for count in rows or [total // ranks] * ranks]


def _is_lendable(tensor: Tensor) -> bool:
    """Whether the library can reach its values. One that not even a copy would make usable is a `ValueError`."""
    if holds_its_values(tensor):
        return True
    if tensor.layout is not torch.strided or not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"it does not take a tensor of layout {tensor.layout} on {tensor.device}")
    return False


def is_plain(tensor: Tensor) -> bool:
    """Whether its memory is the host's, and is just its elements, in order."""
    return holds_its_values(tensor) and tensor.is_contiguous()


def overlap(tensors: Sequence[Tensor]) -> bool:
    """Whether any two of those that are plain share memory."""
    ranges = sorted((tensor.data_ptr(), tensor.nbytes) for tensor in tensors if is_plain(tensor) and tensor.nbytes)
    return any(start + length > following for (start, length), (following, _) in pairwise(ranges))


def _joined(tensors: Sequence[Tensor]) -> Span | None:
    """One span for a single tensor, or for plain ones that lie end to end, as the chunks of one tensor do."""
    if not tensors:
        raise ValueError("its list of tensors is empty")
    first = tensors[0]
    if len(tensors) == 1:
        return span(first) if _is_lendable(first) else None
    start = end = 0
    is_joined = True
    for tensor in tensors:
        if tensor.dtype is not first.dtype:
            raise ValueError(f"its list mixes {first.dtype} and {tensor.dtype}")
        is_joined &= _is_lendable(tensor) and tensor.is_contiguous()
        if is_joined and tensor.nbytes:
            if start == end:
                start = end = tensor.data_ptr()
            is_joined = tensor.data_ptr() == end
            end += tensor.nbytes
    if not is_joined:
        return None
    return Span(start, end - start, element_of(first.dtype), [tensor.untyped_storage() for tensor in tensors])


def _staging(tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """A new tensor, and a view of it in the shape of each of `tensors`."""
    sizes = lengths(tensors)
    # In this mode a view does not refer to its base. In a finaliser, PyTorch crashes if a view outlives its base.
    with torch.inference_mode():
        staged = _empty((sum(sizes),), tensors[0])
        blocks = staged.split_with_sizes(sizes)
        return staged, [block.view(tensor.shape) for block, tensor in zip(blocks, tensors, strict=True)]


def _empty(shape: Sequence[int], like: Tensor) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device="cpu", pin_memory=like.is_cuda)


def host_copy(tensor: Tensor) -> Tensor:
    with torch.inference_mode():
        return _empty(tensor.shape, tensor).copy_(tensor)


def _assign(tensor: Tensor, source: Tensor) -> None:
    # A write to `data` leaves the tensor's version alone, as the library's writes to a plain tensor do.
    if 0 not in tensor.stride():
        tensor.data.copy_(source)
        return
    # An expanded tensor holds one value for a whole axis.
    distinct = tuple(slice(None if stride else 1) for stride in tensor.stride())
    tensor.data[distinct].copy_(source[distinct])
    if not torch.equal(_bytes(host_copy(tensor)), _bytes(host_copy(source))):
        raise Error("the output is an expanded tensor, and the result varies along an axis that it does not store")


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.flatten().view(torch.uint8)
