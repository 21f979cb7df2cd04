"""Calls in flight: their handles, their futures, and how they end."""

import gc
import subprocess
import sys
import threading
import time
import weakref
from datetime import timedelta

import allfold
import pytest
import torch
import torch.distributed as dist
from ranks import interrupted, run
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import checked_all_reduce, in_world, join

LARGE = 1 << 20


@in_world(2)
def test_work_returns_at_once_and_advances_by_itself(rank):
    tensor = torch.ones(LARGE)
    if rank == 1:
        dist.recv(torch.empty(1), 0)
        dist.all_reduce(tensor)
        return
    work = dist.all_reduce(tensor, async_op=True)
    assert not work.is_completed()
    with pytest.raises(allfold.TimedOutError):
        work.wait(timedelta(milliseconds=10))
    dist.send(torch.empty(1), 1)
    while not (tensor == 2).all():
        pass
    assert work.wait() and work.wait() and work.is_completed()
    assert work.result()[0].data_ptr() == tensor.data_ptr()


@in_world(2)
def test_work_holds_a_storage_that_its_tensor_gives_up(rank):
    tensor = torch.ones(LARGE)
    if rank == 1:
        dist.barrier()
        dist.send(tensor, 0)
        return
    work, storage = dist.irecv(tensor, 1), StorageWeakRef(tensor.untyped_storage())
    tensor.set_(torch.empty(1))
    assert not storage.expired()
    dist.barrier()
    work.wait()


@in_world(2)
def test_messages_can_be_polled_have_futures_and_go_to_oneself(rank):
    for peer in (1 - rank, rank):
        polled, awaited = torch.zeros(LARGE), torch.zeros(LARGE)
        work, future = dist.irecv(polled, peer, tag=1), dist.irecv(awaited, peer, tag=2).get_future()
        for tag in (2, 1):
            dist.isend(torch.full((LARGE,), 10.0 * rank + tag), peer, tag=tag).get_future().wait()
        while not work.is_completed():
            pass
        assert (polled == 10 * peer + 1).all() and (future.wait()[0] == 10 * peer + 2).all()


@in_world(2)
def test_dropped_work_finishes_and_lets_go_of_its_tensors(rank):
    tensors = []
    for tag in range(20):
        tensor = torch.full((LARGE,), float(tag) if rank == 0 else -1.0)
        tensors.append(weakref.ref(tensor))
        if rank == 0:
            dist.isend(tensor, 1, tag=tag)
        else:
            dist.recv(tensor, 0, tag=tag)
            assert (tensor == tag).all()
    del tensor
    dist.barrier()
    dist.barrier()
    gc.collect()
    assert [tensor() for tensor in tensors] == [None] * 20


@in_world(2)
def test_a_receive_whose_wait_times_out_leaves_the_message_for_the_next(rank):
    tensor = torch.tensor([float(rank)])
    if rank == 0:
        with pytest.raises(allfold.TimedOutError, match="waiting for rank 1"):
            dist.irecv(torch.empty(1), 1).wait(timedelta(milliseconds=10))
    dist.barrier()
    if rank == 0:
        assert dist.recv(tensor) == 1
    else:
        dist.send(tensor, 0)
    assert tensor.item() == 1


@in_world(2)
def test_callbacks_may_wait_for_further_futures(rank):
    def double(tensor, times):
        future = dist.all_reduce(tensor, async_op=True).get_future()
        return future.then(lambda done: double(done.value()[0], times - 1).wait()) if times > 1 else future

    assert (double(torch.ones(LARGE), 5).wait()[0] == 32).all()


@in_world(2)
def test_many_futures_need_few_threads(rank):
    futures = [dist.irecv(torch.empty(1), 1 - rank, tag=tag).get_future() for tag in range(200)]
    assert threading.active_count() <= 3
    dist.barrier()
    for tag in range(200):
        dist.send(torch.tensor([float(tag)]), 1 - rank, tag=tag)
    assert [future.wait()[0].item() for future in futures] == list(range(200))


def small_ddp():
    return DistributedDataParallel(torch.nn.Linear(2, 2))


@in_world(2)
def test_a_failure_reaches_ddp_through_its_future(rank):
    model = small_ddp()
    if rank == 1:
        dist.recv(torch.empty(1), 0)
        dist.distributed_c10d._abort_process_group()
        return
    loss = model(torch.ones(2)).sum()
    dist.send(torch.empty(1), 1)
    with pytest.raises(RuntimeError, match="rank 1 aborted the group"):
        loss.backward()


@in_world(2)
def test_abort_from_another_thread_frees_a_blocked_call(rank):
    if rank == 0:
        threading.Timer(0.2, dist.group.WORLD.abort).start()
        with pytest.raises(allfold.AbortedError):
            dist.barrier()


@pytest.mark.parametrize(
    "blocked",
    [
        lambda _: checked_all_reduce(),
        lambda _: dist.barrier(async_op=True).wait(),
        lambda _: dist.barrier(async_op=True).get_future().wait(),
        lambda _: dist.recv(torch.empty(1)),
        lambda _: dist.monitored_barrier(),
        lambda _: (dist.barrier(async_op=True), dist.destroy_process_group()),
        lambda model: model(torch.ones(2)).sum().backward(),
    ],
    ids=["blocking", "work", "future", "message", "monitored", "destroy", "ddp"],
)
@in_world(2)
def test_ctrl_c_ends_a_wait(rank, blocked):
    model = small_ddp()
    if rank == 0:
        with interrupted():
            try:
                blocked(model)
            finally:
                # A wait in C++ ends with an error, and the interrupt follows at Python's next call.
                time.sleep(0.01)


def test_ctrl_c_ends_a_rendezvous():
    def body(_):
        with interrupted():
            dist.init_process_group("allfold", store=dist.HashStore(), rank=0, world_size=2)

    run(body, 1)


@in_world(2)
def test_destroying_a_group_lets_its_collectives_finish(rank):
    tensor = torch.ones(LARGE, 2)[:, 0]
    dist.all_reduce(tensor, async_op=True)
    dist.destroy_process_group()
    assert (tensor == 2).all()


EXIT_WITH_WORK_IN_FLIGHT = """
import sys, torch, torch.distributed as dist
dist.init_process_group("allfold")
works = [dist.irecv(torch.empty(1), 1), dist.isend(torch.ones(1 << 22), 1), dist.barrier(async_op=True)]
futures = [work.get_future().then(lambda done: done.value()) for work in works]
sys.exit(7)
"""


def test_exit_with_work_in_flight_is_clean():
    def body(rank):
        if rank.id == 1:
            return join()
        ended = subprocess.run([sys.executable, "-c", EXIT_WITH_WORK_IN_FLIGHT], capture_output=True, check=False)
        return ended.returncode, ended.stderr

    assert run(body, 2)[0] == (7, b"")
