"""The blocks of a scatter that has no `out`, which must carry their dtype and shape."""

import ast
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from allfold import _native
from allfold._outputs import Kind, as_known, block_lengths, in_rows


def dump(array: Any, counts: Sequence[int] | None, size: int, large: int) -> list[list[Any]]:
    """Each rank's block, behind a line that says what it is. A `large` block is a part of its own."""
    known = as_known(array)
    names, flat = Kind.of(known).to_names(), known.reshape(-1)
    lengths = block_lengths(len(flat), counts, size)
    blocks = []
    for start, end in pairwise(accumulate(map(int, lengths), initial=0)):
        line, block = ascii((names, in_rows(tuple(known.shape), end - start))).encode() + b"\n", flat[start:end]
        blocks.append([line, block] if block.nbytes >= large else [line + _native.packed(block)])
    return blocks


def load(head: Any, part: Any = None) -> Any:
    line, _, data = bytes(head).partition(b"\n")
    names, shape = ast.literal_eval(line.decode())
    if not isinstance(part, _native.Memory):
        part = bytearray(data if part is None else _native.packed(part))
    return Kind.from_names(*names).over(part, shape)
