"""Times LightGBM's training on its own sockets and on allfold, taking turns in the same processes, on one host.

    allfold run -n 2 -- python bench/lightgbm_compare.py

A figure is the median over the rounds of rank 0's time for the trees, without building the Dataset. LightGBM's
sockets listen on every interface, so `.ci/applications speed` runs this in a network that has only loopback.
"""

import argparse
import statistics
import time
from typing import Any

import allfold
import allfold.lightgbm
import lightgbm
import numpy as np

FIRST_PORT = 12400


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=20_000, help="on each rank")
    parser.add_argument("--features", type=int, default=200)
    parser.add_argument("--trees", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    context = allfold.Context.from_env()
    x = np.random.default_rng(context.rank).normal(size=(arguments.rows, arguments.features))
    y = np.sin(x[:, :10]).sum(1)

    def train(network: dict[str, Any]) -> float:
        parameters = {"tree_learner": "data", "pre_partition": True, "force_col_wise": True, "num_threads": 1}
        parameters |= {"verbose": -1} | network
        booster = lightgbm.Booster(parameters, lightgbm.Dataset(x, y, params=parameters))
        context.barrier()
        began = time.perf_counter()
        for _ in range(arguments.trees):
            booster.update()
        seconds = time.perf_counter() - began
        booster.free_network()
        return seconds

    times = []
    for index in range(arguments.rounds):
        # LightGBM cannot listen again on a port that it has just closed.
        ports = [FIRST_PORT + index * context.size + rank for rank in range(context.size)]
        sockets = {"machines": [f"127.0.0.1:{port}" for port in ports], "local_listen_port": ports[context.rank]}
        times.append((train(sockets), train(allfold.lightgbm.attach(context))))
    theirs, ours = map(statistics.median, zip(*times, strict=True))
    if context.rank == 0:
        print(f"its own sockets {theirs:.2f} s, allfold {ours:.2f} s, ratio {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
