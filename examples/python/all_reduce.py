"""Averages a NumPy array over the ranks: `allfold run -n 4 -- python all_reduce.py`."""

import allfold
import numpy as np

with allfold.Context.from_env() as context:
    gradient = np.full(1024, context.rank, dtype=np.float32)
    context.all_reduce(gradient, "avg")
    print(f"{context.rank} of {context.size}: {gradient[0]}")
