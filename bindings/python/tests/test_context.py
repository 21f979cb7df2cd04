"""`allfold.Context`: that each call reaches the right one of the library's, and how it fails."""

import gc
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import allfold
import numpy as np
import pytest
from ranks import FORK, LIMIT, Job, RankFailed, interrupted, on_ranks, run

LARGE = 1 << 20


def join(_):
    return allfold.Context.from_env(timeout=60)


class Waiting:
    """The non-blocking calls, each waited for."""

    def __init__(self, context):
        self._calls = context.nonblocking

    def __getattr__(self, name):
        return lambda *arguments, **keywords: getattr(self._calls, name)(*arguments, **keywords).wait()


both_ways = pytest.mark.parametrize("way", [lambda context: context, Waiting], ids=["blocking", "nonblocking"])


@both_ways
@on_ranks(3, join)
def test_reductions(context, way):
    calls, rank = way(context), context.rank

    def after(call, *arguments, **keywords):
        values = np.array([rank + 1, 2.0])
        call(values, *arguments, **keywords)
        return values.tolist()

    assert after(calls.all_reduce) == [6, 6]
    assert after(calls.all_reduce, " Mean") == [2, 2]
    assert after(calls.all_reduce, allfold.Reduction.premultiplied_sum(rank)) == [8, 6]
    assert after(calls.reduce, "prod", 1) == ([6, 8] if rank == 1 else [rank + 1, 2])
    assert after(calls.scan) == [[1, 2], [3, 4], [6, 6]][rank]
    assert after(calls.scan, exclusive=True) == [[1, 2], [1, 2], [3, 4]][rank]
    many = [np.full(2, rank), np.full(1, -rank)]
    calls.all_reduce_many(many, "max")
    assert [each.tolist() for each in many] == [[2, 2], [0]]
    out = np.zeros(1, int)
    calls.reduce_scatter(np.arange(3), out)
    assert out == 3 * rank
    out = np.zeros(rank, int)
    calls.reduce_scatter(np.arange(3), out, counts=[0, 1, 2])
    assert out.tolist() == [[], [0], [3, 6]][rank]


@both_ways
@on_ranks(3, join)
def test_movement(context, way):
    calls, rank = way(context), context.rank

    def out_of(call, values, length, *arguments, **keywords):
        out = np.full(length, -1)
        call(None if values is None else np.array(values, int), out, *arguments, **keywords)
        return out.tolist()

    counts = [0, 1, 2]
    assert out_of(calls.all_gather, [rank], 3) == [0, 1, 2]
    assert out_of(calls.all_gather, [rank] * rank, 3, counts=counts) == [1, 2, 2]
    assert out_of(calls.gather, [rank], 3, 1) == ([0, 1, 2] if rank == 1 else [-1] * 3)
    assert out_of(calls.gather, [rank] * rank, 3, 1, counts=counts) == ([1, 2, 2] if rank == 1 else [-1] * 3)
    source = [7, 8, 9] if rank == 2 else None
    assert out_of(calls.scatter, source, 1, 2) == [7 + rank]
    assert out_of(calls.scatter, source, rank, 2, counts=counts) == [[], [7], [8, 9]][rank]
    assert out_of(calls.all_to_all, [rank, 10 + rank, 20 + rank], 3) == [10 * rank + peer for peer in range(3)]
    uneven = out_of(calls.all_to_all, [rank] * 3, 3 * rank, input_counts=counts, output_counts=[rank] * 3)
    assert uneven == sorted([0, 1, 2] * rank)
    values = np.array([rank])
    calls.broadcast(values, 2)
    assert values == 2
    assert calls.broadcast_bytes(b"news" if rank == 1 else None, 1) == b"news"
    assert calls.all_gather_bytes(b"x" * rank) == [b"", b"x", b"xx"]
    calls.barrier()


@both_ways
@on_ranks(2, join)
def test_messages(context, way):
    calls, out = way(context), np.zeros(4, "f4")
    if context.rank == 1:
        for tag in (1, 2, 3):
            calls.send(np.full(tag, tag, "f4"), 0, tag)
        return
    with pytest.raises(allfold.MessageSizeError) as too_long:
        calls.recv(out[:1], 1, tag=3)
    assert too_long.value.ranks == (1,)
    assert calls.recv(out, np.int64(1), tag=3) == allfold.Received(source=1, count=3, nbytes=12)
    assert calls.recv(out, [0, 1], tag=2).count == 2
    assert calls.recv(out, tag=1).source == 1
    assert out.tolist() == [1, 2, 3, 0]


@on_ranks(2, join)
def test_a_request_carries_on_when_it_is_dropped_or_a_wait_gives_up(context):
    if context.rank == 0:
        context.barrier()
        for tag in range(20):
            context.nonblocking.send(np.full(LARGE, tag, "u1"), 1, tag)
        gc.collect()
    else:
        out = np.full(LARGE, 99, "u1")
        cancelled, request = context.nonblocking.recv(out, 0), context.nonblocking.recv(out, 0)
        with pytest.raises(allfold.UnfinishedError):
            request.wait(0.01)
        cancelled.cancel()
        with pytest.raises(allfold.CancelledError):
            cancelled.wait()
        assert not request.done()
        context.barrier()
        assert request.wait() == request.wait() == allfold.Received(0, LARGE, LARGE)
        for tag in range(1, 20):
            context.recv(out, 0, tag)
            assert (out == tag).all()
    context.barrier()


@on_ranks(3, join)
def test_groups_tags_and_threads(context):
    assert (context.size, context.local_size, context.local_rank) == (3, 3, context.rank)
    assert (context.timeout, context.with_timeout(None).timeout) == (60, None)
    pair = context.split(None if context.rank == 1 else 5, key=-context.rank)
    assert context.split(-1) is None
    if context.rank == 1:
        assert pair is None
    else:
        for group in (pair, context.subgroup([2, 0])):
            assert group.all_gather_bytes(bytes([context.rank])) == [b"\2", b"\0"]
    with ThreadPoolExecutor(4) as threads:
        gathered = threads.map(lambda tag: context.with_tag(tag).all_gather_bytes(bytes([tag])), range(4))
        assert list(gathered) == [[bytes([tag])] * 3 for tag in range(4)]


@on_ranks(2, join)
def test_a_refusal_uses_up_its_turn(context):
    with pytest.raises(allfold.RefusedError, match=r"all_reduce was refused: .*median"):
        context.all_reduce(np.ones(1), "median")
    context.barrier()
    if context.rank == 0:
        with pytest.raises(allfold.RefusedError):
            context.all_reduce(b"read-only")
    with pytest.raises(allfold.MismatchError) as mismatch:
        context.all_reduce(bytearray(b"writable!"))
    assert sorted(mismatch.value.ranks) == [0, 1]


@on_ranks(3, join)
def test_a_timeout_carries_the_missing_ranks_even_through_pickle(context):
    if context.rank != 1:
        with pytest.raises(TimeoutError) as timed_out:
            context.with_timeout(2).barrier()
        copy = pickle.loads(pickle.dumps(timed_out.value))
        assert (type(copy), copy.ranks, copy.operation) == (allfold.TimedOutError, (1,), "barrier")
        assert str(copy) == str(timed_out.value)


def test_abort_and_close():
    have_heard = FORK.Barrier(2, timeout=LIMIT)

    def body(rank):
        context = join(rank)
        if context.rank == 1:
            context.abort("no more data")
        with pytest.raises(allfold.AbortedError, match="no more data") as aborted:
            context.barrier()
        assert aborted.value.ranks == (1,)
        have_heard.wait()  # A rank that closes gives its notice only half a second to connect.
        context.close()
        with pytest.raises(allfold.ClosedError):
            context.barrier()

    run(body, 2)


def test_survivors_name_a_dead_rank_and_shrink():
    def body(rank):
        context = join(rank)
        if rank.id == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(allfold.PeerLostError) as lost:
            context.barrier()
        shrunk = context.shrink()
        return lost.value.ranks, shrunk.ranks, shrunk.context.all_gather_bytes(bytes([rank.id]))

    with Job(body, 3) as job:
        assert job.results(without=[0]) == [((0,), [1, 2], [b"\1", b"\2"])] * 2


def test_a_rank_that_is_named_as_gone_is_not_awaited():
    def body(rank):
        context = join(rank)
        if rank.id == 0:
            os.kill(os.getpid(), signal.SIGSTOP)
        return context.shrink(gone=[0]).ranks

    with Job(body, 2) as job:
        assert job.results(without=[0]) == [[1]]


@pytest.mark.parametrize(
    "blocked",
    [
        lambda context: context.barrier(),
        lambda context: context.recv(bytearray(1)),
        lambda context: context.nonblocking.barrier().wait(),
        lambda context: context.split(0),
        lambda context: allfold.Context.from_env(job_id="nobody else"),
    ],
    ids=["collective", "message", "request", "split", "rendezvous"],
)
@on_ranks(2, join)
def test_ctrl_c_ends_a_wait(context, blocked):
    if context.rank == 0:
        with interrupted():
            blocked(context)


def test_settings_are_checked():
    with pytest.raises(allfold.SettingError, match='ALLFOLD_TIMEOUT="soon"'):
        allfold.Context.from_env(timeout="soon")
    with pytest.raises(TypeError, match="there is no setting ALLFOLD_TIMEOT"):
        allfold.Context.from_env(timeot=5)
    with allfold.Context.from_env(rank=0, size=1) as context:
        with pytest.raises(allfold.RefusedError, match="not -1"):
            context.with_timeout(-1)
        for name, argument in [("with_tag", -1), ("subgroup", [-1]), ("subgroup", [1])]:
            with pytest.raises(allfold.RefusedError, match=f"^{name} was refused: (?!{name})"):
                getattr(context, name)(argument)


def test_keywords_stand_in_for_variables():
    def body(rank):
        del os.environ["WORLD_SIZE"]
        with allfold.Context.from_env(world_size=2, timeout=None, job_id=None) as context:
            context.barrier()
            return context.size, context.timeout

    assert run(body, 2) == [(2, None)] * 2


def test_every_byte_of_a_secret_counts():
    def meet(keyword, variable):
        def body(rank):
            os.environb[b"ALLFOLD_SECRET"] = variable
            with allfold.Context.from_env(timeout=60, secret=None if rank.id else keyword) as context:
                context.barrier()

        return Job(body, 2)

    with meet(b"key\xff", b"key\xff") as job:
        job.results()
    with meet(b"key\xff", b"key\xfe") as job, pytest.raises(RankFailed, match="rank 1 raised(?s:.*)StoreError.*secret"):
        job.results()


def test_the_package_needs_neither_torch_nor_numpy():
    script = "import sys, allfold; allfold.Context.from_env().barrier(); print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
