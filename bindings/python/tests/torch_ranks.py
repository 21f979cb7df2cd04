"""Ranks in a `torch.distributed` world. Nothing here imports allfold: its entry point must be enough."""

import inspect
import os
from datetime import timedelta
from importlib.metadata import entry_points

import pytest
import ranks
import torch
import torch.distributed as dist

torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
# After a fork, PyTorch rebuilds its thread pool at the first use, with no lock. Left to autograd's threads,
# which start together, that can abort the process.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
VERSION = tuple(map(int, torch.__version__.split(".")[:2]))
if VERSION >= (2, 14):
    dist.Backend._ensure_backend_registered("allfold")  # Once here, not in every rank.


CPU = torch.device("cpu")
[AUTOLOAD] = entry_points(group="torch.backends", name="allfold")


def since(*version):
    return pytest.mark.skipif(VERSION < version, reason="this version of PyTorch lacks it")


def replace_gloo(value="1"):
    """Does in a forked rank what `import torch` would have done with the variable set."""
    os.environ["ALLFOLD_REPLACE_GLOO"] = value
    c10d = dist.distributed_c10d
    c10d._new_process_group_helper = inspect.unwrap(c10d._new_process_group_helper)
    AUTOLOAD.load()()


def join(seconds=60, backend="allfold", replaces_gloo=False):
    if replaces_gloo:
        replace_gloo()
    dist.init_process_group(backend, timeout=timedelta(seconds=seconds))


def backend_name(group=None, device=CPU):
    return (group or dist.group.WORLD)._get_backend(device).name()


def set_timeout(seconds):
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=seconds))


all_gather_single = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
reduce_scatter_single = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


def in_world(size, **options):
    """Makes a test of a function that each rank of a world runs, given its number."""

    def enter(rank):
        join(**options)
        return rank.id

    return ranks.on_ranks(size, enter)


def checked_all_reduce(count=1024, group=None):
    tensor = torch.full((count,), dist.get_rank(group) + 1.0)
    dist.all_reduce(tensor, group=group)
    size = dist.get_world_size(group)
    assert (tensor == size * (size + 1) // 2).all()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
