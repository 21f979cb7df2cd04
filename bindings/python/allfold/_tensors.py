"""PyTorch's tensors as memory, for the package and for the backend. Only a process that has a tensor imports this."""

from functools import cache

import torch
from torch import Tensor

from allfold._native import Element, Memory, Span

_STRIDED = torch.strided


@cache
def element_of(dtype: torch.dtype) -> Element:
    try:
        return Element(str(dtype))
    except ValueError:
        return Element.opaque(dtype.itemsize)


def holds_its_values(tensor: Tensor) -> bool:
    """Whether the host's memory has its elements, at its strides. A negative or conjugate view's does not."""
    if not tensor.is_cpu or tensor.layout is not _STRIDED:
        return False
    if type(tensor) is not Tensor and type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False  # Such a subclass may keep its elements anywhere.
    return not tensor.is_conj() and not tensor.is_neg()


def span(tensor: Tensor) -> Span:
    """For a tensor that holds its values. The storage is held, since the tensor can be given another."""
    element, storage = element_of(tensor.dtype), tensor.untyped_storage()
    if tensor.is_contiguous():
        return Span(tensor.data_ptr(), tensor.nbytes, element, storage)
    size = tensor.itemsize
    axes = [(extent, stride * size) for extent, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    return Span.strided(tensor.data_ptr(), axes, element, storage, True)


def describe(tensor: Tensor) -> Span:
    """For `allfold.Context`, which takes only tensors in the host's memory."""
    if not holds_its_values(resolved := tensor.resolve_conj().resolve_neg()) or tensor.is_quantized or tensor.is_nested:
        raise ValueError(
            f"this {type(tensor).__name__}, of dtype {tensor.dtype} and layout {tensor.layout} on {tensor.device}, "
            "does not keep its values in the CPU's memory as an array does"
        )
    try:
        # A view that had to be resolved is a copy, so a result must not go there.
        return span(tensor) if holds_its_values(tensor) else Span.of_copy(span(resolved))
    except RuntimeError as error:
        raise ValueError(f"the tensor has no memory of its own: {error}") from error


def memory_to_pickle(tensor: Tensor, large: int) -> Memory | None:
    """The bytes of a large tensor that is nothing but its elements. PyTorch must pickle any other."""
    is_bare = not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested or vars(tensor))
    if not (is_bare and holds_its_values(tensor) and tensor.is_contiguous() and tensor.nbytes >= large):
        return None
    return Memory.of(span(tensor))
