"""Ranks in a `torch.distributed` world. Nothing here imports allfold: its entry point must be enough."""

import os
from datetime import timedelta

import ranks
import torch
import torch.distributed as dist

torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
# After a fork, PyTorch rebuilds its thread pool at the first use, with no lock. Left to autograd's threads,
# which start together, that can abort the process.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
dist.Backend._ensure_backend_registered("allfold")  # Once here, not in every rank.


def join(seconds=60, backend="allfold"):
    dist.init_process_group(backend, timeout=timedelta(seconds=seconds))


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
