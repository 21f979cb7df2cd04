"""Trains one LightGBM model on the rows of all ranks: `allfold run -n 4 -- python with_lightgbm.py`."""

import allfold
import allfold.lightgbm
import lightgbm
import numpy as np

with allfold.Context.from_env() as context:
    distributed = allfold.lightgbm.attach(context)

    x = np.random.default_rng(context.rank).normal(size=(2000, 10))
    rows = lightgbm.Dataset(x, label=x[:, 0] * x[:, 1] > 0)
    parameters = {"objective": "binary", "num_threads": 1, "verbose": -1}
    model = lightgbm.train(parameters | distributed, rows, num_boost_round=20)

    if context.rank == 0:
        root = model.dump_model()["tree_info"][0]["tree_structure"]
        print(f"{model.num_trees()} trees from {root['internal_count']} rows")
