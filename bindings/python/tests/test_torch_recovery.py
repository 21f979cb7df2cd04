"""PyTorch's `shrink_group` and `reconfigure`."""

import os
import signal

import allfold
import pytest
import torch
import torch.distributed as dist
from ranks import Job, run
from test_manual import DOCS, blocks
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import checked_all_reduce, in_world, join, since

ABORT = 1


def train_a_step():
    model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    model(torch.tensor([2.0 * dist.get_rank()])).backward()
    assert model.module.weight.grad.item() == pytest.approx(dist.get_world_size() - 1)


def die_if(condition):
    if condition:
        os.kill(os.getpid(), signal.SIGKILL)


@since(2, 10)
@pytest.mark.parametrize("flags", [0, ABORT])
@pytest.mark.parametrize("backend", ["allfold", "gloo"])
def test_a_world_shrinks_twice_though_its_store_dies(backend, flags):
    def body(rank):
        join(backend=backend, replaces_gloo=backend == "gloo")
        for _ in range(2):
            with pytest.raises(allfold.PeerLostError) as lost:
                checked_all_reduce()
                die_if(dist.get_rank() == 0)
                checked_all_reduce()
            dist.shrink_group(list(lost.value.ranks), shrink_flags=flags)
            checked_all_reduce(group=dist.new_group())
            train_a_step()
            # A rank's death must not cut short another's step.
            dist.barrier()
        return dist.get_rank(), dist.get_world_size()

    with Job(body, 4) as job:
        assert job.results(without=[0, 1]) == [(0, 2), (1, 2)]


@since(2, 10)
def test_the_manual_s_fragments():
    start, recover = blocks((DOCS / "pytorch.md").read_text())

    def body(rank):
        exec(start)  # noqa: S102
        while dist.get_world_size() == 3:
            exec(recover, globals(), {"tensor": torch.ones(1)})  # noqa: S102
            die_if(rank.id == 1)
        checked_all_reduce()
        return dist.get_world_size()

    with Job(body, 3) as job:
        assert job.results(without=[1]) == [2, 2]


@since(2, 10)
@in_world(3)
def test_a_live_rank_can_be_left_out_of_a_subgroup(rank):
    group = dist.new_group()
    checked_all_reduce(group=group)
    if rank != 1:
        checked_all_reduce(group=dist.shrink_group([1], group))
    checked_all_reduce()


@since(2, 10)
def test_a_shrink_that_finds_more_ranks_dead_names_them_all():
    def body(rank):
        join()
        die_if(rank.id >= 2)
        with pytest.raises(allfold.PeerLostError) as lost:
            dist.shrink_group([2], shrink_flags=ABORT)
        assert lost.value.ranks == (2, 3)
        dist.shrink_group([2, 3], shrink_flags=ABORT)
        checked_all_reduce()

    with Job(body, 4) as job:
        job.results(without=[2, 3])


def reconfigurable(rank):
    store = dist.FileStore(f"{rank.directory}/store", -1)
    dist.init_process_group("allfold", store=store, rank=rank.id, world_size=rank.size, enable_reconfigure=True)
    store.set(f"handle {rank.id}", dist._get_reconfigure_handle())
    return [store.get(f"handle {other}").decode() for other in range(rank.size)]


@since(2, 14)
def test_reconfigure_shrinks_reorders_and_grows():
    def body(rank):
        handles = reconfigurable(rank)
        assert dist._supports_reconfigure()
        with pytest.raises(allfold.Error, match="reconfigure"):
            checked_all_reduce()
        with pytest.raises(allfold.RefusedError, match="include this rank"):
            dist._reconfigure(9, [handles[rank.id - 1]])
        for uuid, members in enumerate([[0, 1], [2, 0], [2, 1, 0]]):
            if rank.id in members:
                dist._reconfigure(uuid, [handles[member] for member in members]).wait()
                assert (dist.get_rank(), dist.get_world_size()) == (members.index(rank.id), len(members))
                train_a_step()
        checked_all_reduce(group=dist.new_group())

    run(body, 3)


@since(2, 14)
def test_reconfigure_goes_on_after_a_death():
    def body(rank):
        handles = reconfigurable(rank)
        dist._reconfigure(1, set(handles)).wait()
        die_if(rank.id == 0)
        with pytest.raises(allfold.PeerLostError):
            checked_all_reduce()
        dist._reconfigure(2, set(handles[1:])).wait()
        checked_all_reduce()
        return dist.get_rank()

    with Job(body, 3) as job:
        assert job.results(without=[0]) == [0, 1]


@since(2, 14)
def test_a_group_with_a_second_backend_cannot_reconfigure():
    def body(_):
        with pytest.raises(allfold.RefusedError, match="one backend, not allfold and gloo"):
            dist.init_process_group("cpu:allfold,cuda:gloo", enable_reconfigure=True)

    run(body, 1)
