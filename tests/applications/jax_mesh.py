"""Checks each of JAX's collectives against NumPy, along each axis of a 2 x 2 mesh and along both."""

import ctypes
import itertools
import os

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.config.update("jax_enable_x64", True)
jax.distributed.initialize()
rank = jax.process_index()
assert (rank, jax.process_count()) == (int(os.environ["RANK"]), 4)
mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ["x", "y"])
by_rank = PartitionSpec(("x", "y"))
GROUPS = {"x": [rank % 2, rank % 2 + 2], "y": [rank & 2, rank | 1], ("x", "y"): [0, 1, 2, 3]}


def block(owner, dtype, count):
    """Small whole numbers, whose sums are exact in every dtype."""
    real, imaginary = np.random.default_rng(owner).integers(0, 30, (2, count))
    return (real + 1j * imaginary if dtype == "complex64" else real).astype(dtype)


def cases(axis, blocks, place):
    """Each collective, and what it should give the rank at `place` among those that have `blocks`."""
    size, total = len(blocks), blocks.sum(0)
    yield "psum", lambda x: lax.psum(x, axis), total
    yield "psum_scatter", lambda x: lax.psum_scatter(x, axis, tiled=True), np.split(total, size)[place]
    yield "all_gather", lambda x: lax.all_gather(x, axis, tiled=True), blocks.ravel()
    yield "all_to_all", lambda x: lax.all_to_all(x, axis, 0, 0, tiled=True), np.hsplit(blocks, size)[place].ravel()
    yield "ppermute", lambda x: lax.ppermute(x, axis, [(i, (i + 1) % size) for i in range(size)]), blocks[place - 1]
    if blocks.dtype != "complex64":
        yield "pmax", lambda x: lax.pmax(x, axis), blocks.max(0)
        yield "pmin", lambda x: lax.pmin(x, axis), blocks.min(0)


checked = 0
inputs = [("float32", 300_000), *((dtype, 8) for dtype in ["float64", "bfloat16", "int32", "uint8", "complex64"])]
for (axis, group), (dtype, count) in itertools.product(GROUPS.items(), inputs):
    blocks = np.stack([block(owner, dtype, count) for owner in group])
    array = jax.make_array_from_process_local_data(NamedSharding(mesh, by_rank), block(rank, dtype, count))
    for name, collective, expected in cases(axis, blocks, group.index(rank)):
        result = jax.jit(jax.shard_map(collective, mesh=mesh, in_specs=by_rank, out_specs=by_rank))(array)
        assert np.array_equal(result.addressable_data(0), expected), f"{name} of {dtype} along {axis} is wrong"
        checked += 1

uses_mpi = ctypes.c_int()
ctypes.CDLL(None).MPI_Initialized(ctypes.byref(uses_mpi))
os.write(1, f"{checked} right on {'allfold' if uses_mpi.value else 'gloo'}\n".encode())
