"""Lends tensors to a call: as they are if they are contiguous, else through a copy."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from allfold._errors import Error
from allfold._native import Element, Span


class CallTensors:
    """The tensors of one call."""

    __slots__ = ("epilogue", "outputs")

    def __init__(self) -> None:
        self.outputs: list[Tensor] = []
        self.epilogue: list[Callable[[], None]] = []
        """What is left to do once the call has succeeded."""

    def read(self, tensor: Tensor) -> Span:
        return _span(tensor if _is_plain(tensor) else _copy(tensor))

    def update(self, tensor: Tensor) -> Span:
        """For a tensor that the call reads and writes."""
        self.outputs.append(tensor)
        if _is_plain(tensor):
            return _span(tensor)
        staged = _copy(tensor)
        self.epilogue.append(lambda: _assign(tensor, staged))
        return _span(staged)

    def read_all(self, tensors: Sequence[Tensor]) -> Span:
        """The tensors' elements, one tensor after another."""
        if span := _joined(tensors):
            return span
        staged, blocks = _staging(tensors)
        with torch.inference_mode():
            for block, tensor in zip(blocks, tensors, strict=True):
                block.copy_(tensor)
        return _span(staged)

    def write(self, tensor: Tensor) -> Span:
        return self.write_all((tensor,))

    def write_all(self, tensors: Sequence[Tensor]) -> Span:
        """Room for the tensors' elements, all of which the call writes."""
        self.outputs.extend(tensors)
        if span := _joined(tensors):
            return span
        staged, blocks = _staging(tensors)

        def distribute() -> None:
            for tensor, block in zip(tensors, blocks, strict=True):
                _assign(tensor, block)

        self.epilogue.append(distribute)
        return _span(staged)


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


@cache
def _element(dtype: torch.dtype) -> Element:
    try:
        return Element(str(dtype))
    except ValueError:
        return Element.opaque(dtype.itemsize)


def _span(tensor: Tensor) -> Span:
    # The storage is held, since the tensor can be given another.
    return Span(tensor.data_ptr(), tensor.nbytes, _element(tensor.dtype), tensor.untyped_storage())


def _is_plain(tensor: Tensor) -> bool:
    """Whether its memory is just its elements, in order."""
    if not tensor.is_cpu:
        raise ValueError(f"the tensor is on {tensor.device}, and this backend is for the CPU")
    if tensor.layout is not torch.strided:
        raise ValueError(f"it does not take a tensor of layout {tensor.layout}")
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _joined(tensors: Sequence[Tensor]) -> Span | None:
    """One span for plain tensors that lie end to end, as the chunks of one tensor do."""
    if not tensors:
        raise ValueError("its list of tensors is empty")
    first = tensors[0]
    start = end = 0
    is_joined = True
    for tensor in tensors:
        if tensor.dtype is not first.dtype:
            raise ValueError(f"its list mixes {first.dtype} and {tensor.dtype}")
        is_joined &= _is_plain(tensor)
        if is_joined and tensor.nbytes:
            if start == end:
                start = end = tensor.data_ptr()
            is_joined = tensor.data_ptr() == end
            end += tensor.nbytes
    if not is_joined:
        return None
    return Span(start, end - start, _element(first.dtype), [tensor.untyped_storage() for tensor in tensors])


def _staging(tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """A new tensor, and a view of it in the shape of each of `tensors`."""
    sizes = lengths(tensors)
    staged = torch.empty(sum(sizes), dtype=tensors[0].dtype, device="cpu")
    blocks = staged.split_with_sizes(sizes)
    return staged, [block.view(tensor.shape) for block, tensor in zip(blocks, tensors, strict=True)]


def _copy(tensor: Tensor) -> Tensor:
    with torch.inference_mode():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)


def _assign(tensor: Tensor, staged: Tensor) -> None:
    # Only this mode may write to every kind of tensor: leaves that require grad, and inference tensors.
    with torch.inference_mode():
        if 0 not in tensor.stride():
            tensor.copy_(staged)
            return
        # An expanded tensor holds one value for a whole axis.
        distinct = tuple(slice(None if stride else 1) for stride in tensor.stride())
        tensor[distinct].copy_(staged[distinct])
        if not torch.equal(_bytes(_copy(tensor)), _bytes(staged)):
            raise Error("the output is an expanded tensor, and the result varies along an axis that it does not store")


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.flatten().view(torch.uint8)
