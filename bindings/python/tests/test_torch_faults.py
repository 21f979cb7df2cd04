"""What every rank sees when one of them dies, stalls, disagrees or leaves."""

import os
import signal
import socket
import threading
import time

import allfold
import pytest
import torch
import torch.distributed as dist
from ranks import Job
from torch_ranks import checked_all_reduce, in_world, join, set_timeout

SIZE, GUILTY = 4, 2
SMALL, LARGE = 1024, 4 << 20
SHORT = 3


def join_then_limit(seconds):
    """A loaded machine may take longer than that to start."""
    join()
    checked_all_reduce()
    set_timeout(seconds)


def assert_all_blame_guilty(body, kind):
    def failure(rank):
        with pytest.raises(kind) as raised:
            body(rank.id)
        return raised.value

    with Job(failure, SIZE) as job:
        errors = job.results(without=[GUILTY])
    for error in errors:
        assert error.ranks == (GUILTY,) and f"rank {GUILTY}" in str(error)
    return errors


@pytest.mark.parametrize(
    ("number", "seconds", "kind"),
    [(signal.SIGKILL, 3600, allfold.PeerLostError), (signal.SIGSTOP, SHORT, allfold.TimedOutError)],
    ids=["killed", "stopped"],
)
def test_a_rank_lost_inside_a_call_is_named(number, seconds, kind):
    def body(rank):
        join_then_limit(seconds)
        if rank == GUILTY:
            threading.Timer(0.3, os.kill, (os.getpid(), number)).start()
        tensor = torch.zeros(LARGE)
        while True:
            dist.all_reduce(tensor)

    errors = assert_all_blame_guilty(body, kind)
    assert number == signal.SIGSTOP or all(socket.gethostname() in str(error) for error in errors)


def test_a_rank_that_never_calls_is_named():
    def body(rank):
        join_then_limit(SHORT)
        if rank == GUILTY:
            signal.pause()
        checked_all_reduce()

    assert_all_blame_guilty(body, allfold.TimedOutError)


def all_reduce(count=SMALL, dtype=torch.float32, op=dist.ReduceOp.SUM):
    return lambda: dist.all_reduce(torch.ones(count, dtype=dtype), op)


def broadcast(root, count=SMALL):
    def call():
        tensor = torch.full((count,), float(dist.get_rank()))
        dist.broadcast(tensor, root)
        assert (tensor == root).all()

    return call


@pytest.mark.parametrize(
    ("usual", "odd", "words"),
    [
        pytest.param(all_reduce(), all_reduce(count=512), ["1024", "512"], id="fewer"),
        pytest.param(all_reduce(), all_reduce(count=2048), ["1024", "2048"], id="more"),
        pytest.param(all_reduce(), all_reduce(dtype=torch.int32), ["f32", "i32"], id="dtype"),
        pytest.param(all_reduce(), all_reduce(op=dist.ReduceOp.MAX), ["sum", "max"], id="reduction"),
        pytest.param(broadcast(0), broadcast(GUILTY), ["root 0", "root 2"], id="own root"),
        pytest.param(broadcast(0), broadcast(1), ["root 0", "root 1"], id="other root"),
        pytest.param(all_reduce(), broadcast(0), ["all_reduce", "broadcast"], id="collective"),
    ],
)
@in_world(SIZE)
def test_every_rank_learns_of_a_disagreement(rank, usual, odd, words):
    with pytest.raises(allfold.MismatchError) as raised:
        (odd if rank == GUILTY else usual)()
        # A rank whose part of a broadcast was over learns it from its next call.
        dist.barrier()
    assert GUILTY in raised.value.ranks and all(word in str(raised.value) for word in words)


@in_world(SIZE)
def test_a_receive_that_times_out_harms_nothing_else(rank):
    if rank == 0:
        set_timeout(0.2)
        with pytest.raises(allfold.TimedOutError, match=f"rank {GUILTY}"):
            dist.recv(torch.empty(1), GUILTY)
        set_timeout(60)
    checked_all_reduce()


@pytest.mark.parametrize("count", [SMALL // 2, SMALL * 2])
@in_world(2)
def test_a_message_must_fill_its_tensor_exactly(rank, count):
    if rank == 1:
        dist.send(torch.ones(SMALL), 0)
    else:
        with pytest.raises(allfold.MessageSizeError, match=f"rank 1 has {4 * SMALL} bytes.* {4 * count}"):
            dist.recv(torch.empty(count), 1)


@pytest.mark.parametrize(
    ("last", "says_goodbye"),
    [(lambda: checked_all_reduce(LARGE), False), (broadcast(0, LARGE), False), (checked_all_reduce, True)],
    ids=["all_reduce", "broadcast", "clean"],
)
def test_the_store_s_host_may_leave_after_its_last_call(last, says_goodbye):
    def body(rank):
        join()
        last()
        if rank.id == 0:
            if says_goodbye:
                dist.group.WORLD.shutdown()
            os._exit(0)

    for _ in range(3):
        with Job(body, SIZE) as job:
            job.results(without=[0])
            assert job.exit_code(0) == 0


def test_a_waiting_rank_is_idle():
    def body(rank):
        join()
        checked_all_reduce()
        if rank.id == GUILTY:
            time.sleep(2)
        began = time.process_time()
        checked_all_reduce()
        return time.process_time() - began

    with Job(body, SIZE) as job:
        assert max(job.results()) < 0.2
