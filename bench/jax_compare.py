"""Times JAX's `psum` of f32 on its own Gloo and on allfold. `.ci/applications speed` runs it.

JAX has one kind of collectives in a process, so whole jobs take turns. A time is that of a compiled call and the
wait for its result. A figure is the median over the rounds of rank 0's median.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from functools import partial

LIBRARIES = {
    "Gloo": {"JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo"},
    "allfold": {},
    "allfold, TCP": {"ALLFOLD_TRANSPORT": "tcp"},
}
BYTES_PER_SIZE, FEWEST_CALLS, MOST_CALLS = 64 << 20, 9, 100


def time_as_a_rank(sizes: list[int]) -> None:
    import jax
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    rank, ranks, address = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), os.environ["JAX_COORDINATOR_ADDRESS"]
    jax.distributed.initialize(
        address, ranks, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    mesh, by_rank = Mesh(jax.devices(), ["ranks"]), PartitionSpec("ranks")
    psum = jax.jit(
        jax.shard_map(partial(jax.lax.psum, axis_name="ranks"), mesh=mesh, in_specs=by_rank, out_specs=by_rank)
    )
    medians = []
    for size in sizes:
        values = np.arange(size // 4, dtype=np.float32) % 1000
        array = jax.make_array_from_process_local_data(NamedSharding(mesh, by_rank), values + rank)
        if not np.array_equal(psum(array).addressable_data(0), ranks * values + sum(range(ranks))):
            raise RuntimeError(f"the sum of {size} bytes is wrong")
        times = []
        for _ in range(min(max(BYTES_PER_SIZE // size, FEWEST_CALLS), MOST_CALLS)):
            began = time.perf_counter()
            psum(array).block_until_ready()
            times.append(time.perf_counter() - began)
        medians.append(statistics.median(times))
    if rank == 0:
        print(json.dumps(medians))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-n", "--ranks", default="2")
    parser.add_argument("--bytes", type=int, nargs="+", default=[8, 1 << 10, 64 << 10, 1 << 20, 4 << 20, 16 << 20])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--launched", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.launched:
        return time_as_a_rank(arguments.bytes)

    launcher = [sys.executable, "-m", "allfold", "run", "--mpi", "-n", arguments.ranks, "--"]
    command = [*launcher, sys.executable, *sys.argv, "--launched"]
    rounds: dict[str, list[list[float]]] = {name: [] for name in LIBRARIES}
    for _ in range(arguments.rounds):
        for name, variables in LIBRARIES.items():
            output = subprocess.check_output(command, env=os.environ | variables, text=True)
            rounds[name].append(json.loads(output.splitlines()[-1]))
    print(f"{'bytes':>10}" + "".join(f"{name + ' us':>18}{'ratio':>7}" for name in LIBRARIES))
    for index, size in enumerate(arguments.bytes):
        times = [statistics.median(each[index] for each in rounds[name]) for name in LIBRARIES]
        print(f"{size:>10}" + "".join(f"{seconds * 1e6:>18.1f}{times[0] / seconds:>7.2f}" for seconds in times))


if __name__ == "__main__":
    main()
