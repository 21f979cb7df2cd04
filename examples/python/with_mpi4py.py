"""A plain mpi4py program: `allfold run --mpi -n 4 -- python with_mpi4py.py`."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
steps = world.bcast(100_000 if world.rank == 0 else None)

# Each rank integrates 4 / (1 + x²) over its share of the points between 0 and 1.
x = (np.arange(world.rank, steps, world.size) + 0.5) / steps
pi = np.array([np.sum(4 / (1 + x * x)) / steps])
world.Allreduce(MPI.IN_PLACE, pi)

if world.rank == 0:
    print(f"{world.size} ranks on {MPI.Get_library_version().split()[0]}: {pi[0]:.8f}")
