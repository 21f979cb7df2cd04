"""The sum of sparse COO tensors. Each rank's entries travel as bytes, and PyTorch adds them up."""

import struct
from collections.abc import Sequence

import torch
from torch import Tensor

from allfold._errors import MismatchError

_HEADER = struct.Struct("<QQ")
"""The lengths of the description, and of the list of entries."""


def pack(tensor: Tensor) -> bytes:
    tensor = tensor.detach().cpu().coalesce()
    description, indices, values = _describe(tensor), tensor.indices(), tensor.values()
    body = bytearray(indices.nbytes + values.nbytes)
    if body:
        parts = [part.contiguous().flatten().view(torch.uint8) for part in (indices, values)]
        torch.cat(parts, out=torch.frombuffer(body, dtype=torch.uint8))
    return _HEADER.pack(len(description), len(values)) + description + body


def assign_sum(tensors: Sequence[Tensor], packed: Sequence[bytes]) -> None:
    """Replaces each of `tensors` by the sum of what the ranks have packed."""
    _check_alike(packed)
    tensor = tensors[0]
    indices, values = zip(*(_unpack(tensor, data) for data in packed), strict=True)
    total = torch.sparse_coo_tensor(
        torch.cat(indices, dim=1), torch.cat(values), tensor.shape, device="cpu", check_invariants=True
    ).coalesce()
    for tensor in tensors:
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.copy_(total.to(tensor.device))


def _describe(tensor: Tensor) -> bytes:
    return f"{tensor.dtype} {list(tensor.shape)} with {tensor.sparse_dim()} sparse dimensions".encode()


def _check_alike(packed: Sequence[bytes]) -> None:
    descriptions = [data[_HEADER.size : _HEADER.size + _HEADER.unpack_from(data)[0]].decode() for data in packed]
    for rank, description in enumerate(descriptions):
        if description != descriptions[0]:
            error = MismatchError(f"all_reduce differs: rank 0 gave {descriptions[0]}, rank {rank} gave {description}")
            error.ranks, error.operation, error.calls = (0, rank), "all_reduce", (descriptions[0], description)
            raise error


def _unpack(like: Tensor, data: bytes) -> tuple[Tensor, Tensor]:
    skipped, entries = _HEADER.unpack_from(data)
    indices = torch.empty(like.sparse_dim(), entries, dtype=torch.int64, device="cpu")
    values = torch.empty(entries, *like.shape[like.sparse_dim() :], dtype=like.dtype, device="cpu")
    if body := bytearray(memoryview(data)[_HEADER.size + skipped :]):
        parts = torch.frombuffer(body, dtype=torch.uint8).split_with_sizes([indices.nbytes, values.nbytes])
        for target, part in zip((indices, values), parts, strict=True):
            target.flatten().view(torch.uint8).copy_(part)
    return indices, values
