"""allfold and mpi4py in one process, in each order: `python beside_mpi4py.py MPIEXEC`. `.ci/python mpi4py` runs it."""

import os
import subprocess
import sys
import time

import allfold

ORDERS = ("mpi4py first", "allfold first", "through the all-gather", "mpi4py never", "mpi4py finalizes")


def rank(order):
    if order in ("allfold first", "mpi4py never"):
        context = allfold.Context.from_env(timeout=60)
    if order == "mpi4py never":
        if (child := os.fork()) == 0:
            sys.exit()  # It must not say goodbye to the launcher for its parent.
        os.waitpid(child, 0)
    else:
        if order == "allfold first":
            time.sleep(0.5 * context.rank)  # MPI's own wait for the launcher must not inherit a timeout.
        from mpi4py import MPI

        comm = MPI.COMM_WORLD
        if order == "through the all-gather":
            context = allfold.Context.from_all_gather(comm.rank, comm.size, comm.allgather, timeout=60)
        elif order != "allfold first":
            context = allfold.Context.from_env(timeout=60)
        assert context.all_gather_object(context.rank) == comm.allgather(comm.rank) == [0, 1]
        if order == "mpi4py finalizes":
            MPI.Finalize()
    with allfold.Context.from_env(timeout=60) as second:
        assert context.all_reduce(1) == second.all_reduce(1) == 2
    os.write(1, b"done\n")


if sys.argv[1] in ORDERS:
    rank(sys.argv[1])
else:
    for order in ORDERS:
        command = [*sys.argv[1:], "-n", "2", sys.executable, __file__, order]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert (ended.returncode, ended.stdout) == (0, "done\n" * 2), (order, ended)
        assert "PMI" not in ended.stderr, (order, ended)
        print(f"{order}: passed")
