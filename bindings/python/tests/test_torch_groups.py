"""The ways to come by a group."""

import os
from datetime import timedelta

import allfold
import pytest
import torch
import torch.distributed as dist
from ranks import LOOPBACK, run
from torch_ranks import checked_all_reduce, in_world, join


def members(group):
    gathered = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, dist.get_rank(), group)
    return gathered


@pytest.mark.parametrize("world", ["allfold", "gloo", "cpu:allfold"])
def test_subgroups_under_any_world(world):
    def body(rank):
        join(backend=world)
        for ranks in ([0, 2], [1], [0, 1, 2], [0, 2]):
            group = dist.new_group(ranks, backend="allfold")
            if rank.id in ranks:
                assert group._get_backend(torch.device("cpu")).name() == "allfold"
                assert members(group) == ranks

    run(body, 3)


@in_world(3)
def test_split_group_keeps_the_order_of_its_ranks(rank):
    group = dist.split_group(split_ranks=[[2, 0]])
    if rank == 1:
        assert group == dist.GroupMember.NON_GROUP_MEMBER
    else:
        assert members(group) == [2, 0]


@in_world(2)
def test_a_group_has_its_own_timeout_and_fails_alone(rank):
    hasty = dist.new_group(timeout=timedelta(milliseconds=200))
    if rank == 0:
        with pytest.raises(allfold.TimedOutError) as timed_out:
            dist.barrier(hasty)
        assert timed_out.value.ranks == (1,)
    checked_all_reduce()


@pytest.mark.parametrize("method", ["tcp", "tcp by name", "file"])
def test_each_store_serves_one_world_after_another(method):
    def body(rank):
        if method == "file":
            store = dist.FileStore(f"{rank.directory}/store", rank.size)
        else:
            host = LOOPBACK if method == "tcp" else "localhost"
            store = dist.TCPStore(host, int(os.environ["MASTER_PORT"]), rank.size, is_master=rank.id == 0)
            del os.environ["GLOO_SOCKET_IFNAME"]  # The route to the store must be enough.
        del os.environ["RANK"]
        os.environ["ALLFOLD_STORE"] = "it does not apply"
        for _ in range(3):
            dist.init_process_group("allfold", store=store, rank=rank.id, world_size=rank.size)
            checked_all_reduce()
            dist.destroy_process_group()
        stores.append(store)

    stores = []
    run(body, 3)


def test_a_rendezvous_names_who_never_came():
    def body(rank):
        store = dist.FileStore(f"{rank.directory}/store", 3)
        with pytest.raises(allfold.TimedOutError) as timed_out:
            dist.init_process_group(
                "allfold", store=store, rank=2 * rank.id, world_size=3, timeout=timedelta(seconds=3)
            )
        return timed_out.value.ranks

    assert run(body, 2) == [(1,), (1,)]


@in_world(2)
def test_a_forked_child_gets_an_error_and_harms_nothing(rank):
    dist.barrier(async_op=True).get_future().wait()
    # PyTorch's server aborts a child that frees it, by joining a thread that only the parent has.
    _store = dist.distributed_c10d._get_default_store()

    def child(_):
        with pytest.raises(allfold.ClosedError, match="fork"):
            dist.barrier()
        dist.destroy_process_group()
        dist.init_process_group("allfold", store=dist.HashStore(), rank=0, world_size=1)
        tensor = torch.zeros(1)
        future = dist.irecv(tensor, 0).get_future()
        dist.isend(torch.ones(1), 0)
        assert future.wait()[0].item() == 1

    run(child, 1)
    checked_all_reduce()
