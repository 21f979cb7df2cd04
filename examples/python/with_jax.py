"""A plain JAX program that fits a line to the data of all ranks: `allfold run --mpi -n 4 -- python with_jax.py`."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.distributed.initialize()
by_rows = NamedSharding(Mesh(jax.devices(), ["rows"]), PartitionSpec("rows"))

own_x = np.random.default_rng(jax.process_index()).normal(size=(256, 3)).astype(np.float32)
own_y = own_x @ np.array([1, 2, 3], dtype=np.float32)
x, y = (jax.make_array_from_process_local_data(by_rows, own) for own in (own_x, own_y))


def loss(weights: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    return ((x @ weights - y) ** 2).mean()


# The rows are spread over the ranks, so JAX all-reduces the gradient.
gradient = jax.jit(jax.grad(loss))
weights = np.zeros(3, dtype=np.float32)
for _ in range(50):
    weights -= 0.2 * np.asarray(gradient(weights, x, y))

if jax.process_index() == 0:
    print(f"{len(x)} rows on {jax.process_count()} ranks: {weights.round(3)}")
