"""Times calls from Python on allfold and on mpi4py, taking turns in the same processes.

    micromamba create -p ./mpi4py -c conda-forge python=3.11 openmpi mpi4py numpy pip
    ./mpi4py/bin/pip install .
    ./mpi4py/bin/mpiexec -n 2 --mca pml ob1 --mca btl sm,self ./mpi4py/bin/python bench/mpi4py_compare.py

A figure is the median over the rounds of the slowest rank's mean time for a call. The libraries alternate in going
first, and each result is checked before it is timed.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import allfold
import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

ROUNDS = 21
TURN_SECONDS = 0.02

Step = Callable[[], Any]
context = allfold.Context.from_env()
comm = MPI.COMM_WORLD


def all_reduce(nbytes: int, in_place: bool) -> tuple[Step, Step]:
    array, out = np.zeros(nbytes // 4, np.float32), np.zeros(nbytes // 4, np.float32)
    steps: tuple[Step, Step]
    if in_place:
        steps = partial(context.all_reduce, out), partial(comm.Allreduce, MPI.IN_PLACE, out)
    else:
        steps = lambda: context.all_reduce(array, out=out), lambda: comm.Allreduce(array, out)
    for step in steps:
        array[:] = out[:] = context.rank + 1
        step()
        assert (out == context.size * (context.size + 1) // 2).all()
    array[:] = out[:] = 0  # Zeros stay finite however often they are summed.
    return steps


def scalar() -> tuple[Step, Step]:
    steps = partial(context.all_reduce, 1.5), partial(comm.allreduce, 1.5)
    assert all(step() == 1.5 * context.size for step in steps)
    return steps


def broadcast_object(length: int) -> tuple[Step, Step]:
    """pkl5 is mpi4py's way to send large arrays with no copy. Its plain way is quicker for small ones."""
    value = {"step": 7, "weights": np.arange(length, dtype=np.float64)}
    own, theirs = None if context.rank else value, pkl5.Intracomm(comm) if length > 1000 else comm
    steps = partial(context.broadcast_object, own), partial(theirs.bcast, own)
    for step in steps:
        np.testing.assert_equal(step(), value)
    return steps


CASES: dict[str, Callable[[], tuple[Step, Step]]] = {
    "all-reduce in place, 16 B": partial(all_reduce, 16, True),
    "all-reduce into out, 16 B": partial(all_reduce, 16, False),
    "all-reduce in place, 1 MiB": partial(all_reduce, 1 << 20, True),
    "all-reduce of a float": scalar,
    "broadcast of a dict, with 80 B of array": partial(broadcast_object, 10),
    "broadcast of a dict, with 8 MiB of array": partial(broadcast_object, 1 << 20),
}


def seconds_per_call(step: Step, calls: int) -> float:
    step()
    comm.Barrier()
    began = time.perf_counter()
    for _ in range(calls):
        step()
    return float(comm.allreduce((time.perf_counter() - began) / calls, MPI.MAX))


def main() -> None:
    if context.rank == 0:
        print(MPI.Get_library_version().split(",")[0], f"at {context.size} ranks")
        print(f"{'':<42}{'allfold, us':>12}{'mpi4py, us':>12}{'ratio':>8}")
    for name, case in CASES.items():
        steps = case()
        calls = max(3, round(TURN_SECONDS / max(seconds_per_call(step, 20) for step in steps)))
        times: tuple[list[float], list[float]] = [], []
        for turn in range(ROUNDS):
            for which in (turn % 2, 1 - turn % 2):
                times[which].append(seconds_per_call(steps[which], calls))
        ours, theirs = (1e6 * statistics.median(each) for each in times)
        if context.rank == 0:
            print(f"{name:<42}{ours:>12.2f}{theirs:>12.2f}{theirs / ours:>7.2f}x")
    context.close()


if __name__ == "__main__":
    main()
