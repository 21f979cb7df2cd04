"""Calls in flight: their handles, their futures, and how they end."""

import gc
import json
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
from torch_ranks import checked_all_reduce, in_world, join, since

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
        dist.group.WORLD.abort()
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


@in_world(2)
def test_destroying_a_group_does_not_wait_for_a_peer_that_never_enters(rank):
    if rank == 0:
        work = dist.all_reduce(torch.ones(1), async_op=True)
        dist.destroy_process_group()
        with pytest.raises(allfold.ClosedError):
            work.wait()


@in_world(2)
def test_a_copy_is_written_back_and_let_go_though_nobody_waits(rank):
    whole, dropped = torch.ones(LARGE, 2), torch.ones(LARGE)
    storage = StorageWeakRef(dropped.untyped_storage())
    dist.all_reduce(dropped, async_op=True)
    dist.all_reduce(whole[:, 0], async_op=True)
    del dropped
    gc.disable()
    while not (whole[:, 0] == 2).all() or not storage.expired():
        time.sleep(0.01)


@pytest.mark.parametrize(
    "finish",
    [
        lambda tensor: dist.all_reduce(tensor, async_op=True).wait(),
        lambda tensor: dist.all_reduce(tensor, async_op=True).get_future().then(lambda it: it.value()).wait(),
        lambda tensor: dist.group.WORLD.allreduce([tensor]).wait(),
        lambda tensor: torch.ops._c10d_functional.wait_tensor(
            torch.ops._c10d_functional.all_reduce_(tensor, "sum", dist.group.WORLD.group_name)
        ),
    ],
    ids=["work", "future", "direct", "functional"],
)
@in_world(2)
def test_no_tensor_is_held_after_a_wait(rank, finish):
    gc.disable()
    tensor = torch.ones(8)
    storage = StorageWeakRef(tensor.untyped_storage())
    finish(tensor)
    del tensor
    while not storage.expired():
        time.sleep(0.01)


@in_world(2)
def test_work_tells_of_its_failure(rank):
    hasty = dist.new_group(timeout=timedelta(milliseconds=200))
    if rank == 1:
        dist.recv(torch.empty(1), 0)
        dist.group.WORLD.abort()
        return
    for group, kind, result in [(hasty, allfold.TimedOutError, 1), (None, allfold.AbortedError, 2)]:
        work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
        if group is None:
            assert work.is_success() and work.exception() is None and not work.is_completed()
            dist.isend(torch.empty(1), 1)
        assert work.get_future_result().wait() == result
        assert work.is_completed() and not work.is_success() and isinstance(work.exception(), kind)


@pytest.mark.parametrize("async_op", [False, True])
@in_world(2)
def test_the_profiler_shows_a_call_from_start_to_end(rank, async_op):
    if rank == 1:
        dist.recv(torch.empty(1), 0)
        return checked_all_reduce(4)

    def release_the_peer():
        released.append(time.monotonic())
        dist.send(torch.empty(1), 1)

    released = []
    with torch.profiler.profile(record_shapes=True) as profile:
        threading.Timer(0.5, release_the_peer).start()
        began = time.monotonic()
        if work := dist.all_reduce(torch.ones(4), async_op=async_op):
            work.wait()
    [span] = [event for event in profile.events() if event.name == "allfold:all_reduce"]
    assert span.input_shapes == [[4]] and span.is_async
    assert span.time_range.elapsed_us() > (released[0] - began) / 2 * 1e6


@since(2, 16)
@in_world(2)
def test_the_flight_recorder_tells_finished_calls_from_running_ones(rank):
    def states():
        dump = json.loads(torch._C._distributed_c10d._dump_fr_trace_json(backend="allfold"))
        return [entry["state"] for entry in dump["entries"]]

    checked_all_reduce()
    dist.broadcast(torch.ones(1), 0)
    dist.barrier(async_op=True).wait()
    if rank == 0:
        dist.barrier(async_op=True)
        assert states() == ["completed"] * 3 + ["scheduled"]


LAST_WORDS = """
import atexit, os, torch, torch.distributed as dist

def sums(when, dist=dist, torch=torch, write=os.write):
    one, others, third = torch.ones(1), [torch.ones(1), torch.ones(1)], torch.ones(1)
    dist.all_reduce(one)
    dist.all_gather(others, one, async_op=True).wait()
    dist.all_reduce(third, async_op=True).get_future().wait()
    write(1, f"{when} {one.item()} {others[1].item()} {third.item()};".encode())

class Finalised:
    def __del__(self, sums=sums):
        sums("finaliser")

atexit.register(sums, "handler")
dist.init_process_group("allfold")
sums("main")
finalised = Finalised()
"""


def test_groups_work_in_exit_handlers_and_finalisers():
    def body(_):
        ended = subprocess.run([sys.executable, "-c", LAST_WORDS], capture_output=True, text=True, check=False)
        return ended.returncode, ended.stdout, ended.stderr

    assert run(body, 2) == [(0, "main 2.0 2.0 2.0;handler 2.0 2.0 2.0;finaliser 2.0 2.0 2.0;", "")] * 2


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
