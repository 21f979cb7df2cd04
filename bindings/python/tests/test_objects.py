"""Objects, scalars, and calls that make their own outputs."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import allfold
import numpy as np
import pandas as pd
import pytest
import torch
from ranks import Job, on_ranks, run
from test_context import both_ways, join

LARGE = 20_000


def of_rank(rank):
    """Rank `r`'s has `r` large arrays in its list."""
    arrays = [np.full(LARGE + 1, rank + index, "f4" if index else "i8") for index in range(rank)]
    return {"rank": rank, "small": np.arange(3), "arrays": arrays, "fortran": np.eye(100 * rank, 99, order="F")}


def assert_from(rank, value):
    np.testing.assert_equal(value, of_rank(rank))
    assert all(array.flags.aligned and array.flags.writeable for array in value["arrays"])


@pytest.mark.parametrize("transport", ["auto", "tcp"])
@both_ways
def test_collectives_on_objects(way, transport):
    def body(_):
        context = allfold.Context.from_env(timeout=60, transport=transport)
        calls, rank, own = way(context), context.rank, of_rank(context.rank)
        for index, value in enumerate(calls.all_gather_object(own)):
            assert_from(index, value)
        for root in range(3):
            assert_from(root, calls.broadcast_object(own, root))
            assert_from(rank, calls.scatter_object(map(of_rank, range(3)) if rank == root else None, root))
            gathered = calls.gather_object(own, root)
            assert (gathered is None) == (rank != root)
            for index, value in enumerate(gathered or []):
                assert_from(index, value)
        assert calls.all_gather_object(None) == [None] * 3
        assert [call.operation for call in context.recent_calls()][:2] == ["all_gather_object", "broadcast_object"]
        context.barrier()

    run(body, 3)


@on_ranks(2, join)
def test_data_frames_and_tensors(context):
    frame = pd.DataFrame({"x": np.arange(LARGE) / 2, "name": "a", "day": pd.Timestamp("2024-02-29")})
    tensors = [torch.arange(2 * LARGE).to(torch.bfloat16).view(2, -1), torch.ones(LARGE, requires_grad=True)]
    got, (plain, leaf) = context.broadcast_object(None if context.rank else (frame, tensors))
    assert got.equals(frame) and torch.equal(plain, tensors[0]) and leaf.requires_grad


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("make", [np.ones, torch.ones], ids=["numpy", "torch"])
@on_ranks(2, join)
def test_large_arrays_inside_an_object_are_not_copied(context, make):
    def peak():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))

    torch.set_num_threads(1)
    rank, before = context.rank, peak()
    value = None if rank else {"weights": make(1 << 24)}
    length = context.broadcast_object(value and value["weights"].nbytes)
    context.broadcast_object(value)
    context.gather_object(value, root=1)
    context.scatter_object([None, value])
    if rank:
        context.recv_object(0)
    else:
        context.send_object(value, 1)
    assert peak() - before < 1.5 * length


@on_ranks(2, join)
def test_objects_as_messages_keep_their_order_and_their_parts(context):
    other = 1 - context.rank
    receives = [context.nonblocking.recv_object(other, tag=None) for _ in range(3)]
    # Each send returns only if the other rank's receives go on while it too is sending.
    for index in (2, 0, 1):
        context.send_object(of_rank(index), other, tag=index)
    for index, request in zip((2, 0, 1), receives, strict=True):
        assert_from(index, request.wait())
        assert request.wait() is request.wait()
    with ThreadPoolExecutor(4) as threads:
        if context.rank:
            list(threads.map(lambda index: context.send_object(of_rank(index), 0), range(4)))
        else:
            for value in threads.map(lambda _: context.recv_object(), range(4)):
                assert_from(value["rank"], value)
    sending = context.nonblocking.send_object(of_rank(2), other, tag=9)
    message = context.claim(tag=None)
    assert (message.source, message.tag) == (other, 9)
    assert_from(2, context.recv_object(message))
    sending.wait()


@on_ranks(2, join)
def test_an_abort_frees_a_send_of_a_large_object(context):
    if context.rank:
        context.probe(0)
        context.abort("not wanted")
        return
    with pytest.raises(allfold.AbortedError):
        context.send_object(of_rank(2), 1)


@on_ranks(2, join)
def test_an_object_that_cannot_be_pickled_is_refused_on_all_ranks(context):
    with pytest.raises(allfold.RefusedError, match="^all_gather_object was refused: the object cannot be pickled"):
        context.all_gather_object(threading.Lock())
    if context.rank == 0:
        with pytest.raises(allfold.RefusedError, match="each of the 2 ranks, and has 1"):
            context.scatter_object(["only one"])
        return
    with pytest.raises(allfold.MismatchError) as mismatch:
        context.scatter_object()
    assert mismatch.value.calls == ("scatter_object with arguments that it refused", "scatter_object(root 0)")


@both_ways
@on_ranks(3, join)
def test_scalars(context, way):
    calls, rank = way(context), context.rank
    for own, op, expected in [
        (rank, "sum", 3),
        (rank + 0.5, "max", 2.5),
        (rank * rank, "avg", 5 / 3),
        (rank + 1j, "sum", 3 + 3j),
        (rank > 0, "sum", 2),
        (rank > 0, "min", False),
        (np.float32(rank), "sum", np.float32(3)),
        (np.int8(rank), allfold.Reduction("bor"), np.int8(3)),
        (rank + 4, allfold.Reduction.custom(np.lcm), 60),
    ]:
        result = calls.all_reduce(own, op)
        assert (type(result), result) == (type(expected), pytest.approx(expected))
    assert calls.reduce(rank + 1, "prod", 1) == [None, 6, None][rank]
    assert calls.scan(rank + 1) == [1, 3, 6][rank]
    assert calls.scan(rank + 1, exclusive=True) == [None, 1, 3][rank]
    assert calls.all_gather(rank / 2).tolist() == [0, 0.5, 1]
    with pytest.raises(allfold.RefusedError, match="does not fit in 64 bits"):
        calls.all_reduce(2**63)


@pytest.mark.parametrize("make", [np.array, torch.tensor], ids=["numpy", "torch"])
@both_ways
@on_ranks(2, join)
def test_a_call_without_out_gives_a_new_array(context, way, make):
    calls, rank = way(context), context.rank
    own = make([[rank, 1], [2, 3]])

    def values(result):
        assert (type(result), result.dtype) == (type(own), own.dtype)
        return result.tolist()

    both = [[0, 1], [2, 3], [1, 1], [2, 3]]
    assert values(calls.all_gather(own)) == both
    assert values(calls.all_gather(own[: rank + 1], counts=[2, 4])) == [[0, 1], [1, 1], [2, 3]]
    gathered = calls.gather(own, root=1)
    assert values(gathered) == both if rank else gathered is None
    assert values(calls.reduce_scatter(own)) == [[[1, 2]], [[4, 6]]][rank]
    assert values(calls.reduce_scatter(own, counts=[1, 3])) == [[1], [2, 4, 6]][rank]
    assert values(calls.all_to_all(own)) == [[[0, 1], [1, 1]], [[2, 3], [2, 3]]][rank]
    assert values(calls.scatter(own.T if rank else None, root=1)) == [[[1, 2]], [[1, 3]]][rank]
    assert values(calls.scatter(own, counts=[0, 4])) == [[], [[0, 1], [2, 3]]][rank]
    large = make(range(2 * LARGE))
    block = calls.scatter(large)
    assert values(block) == list(range(rank * LARGE, (rank + 1) * LARGE))
    block[0] = -1
    assert large[0] == 0
    assert calls.all_gather(own, make(both)) is None
    with pytest.raises(allfold.RefusedError, match="^reduce_scatter was refused: .*do not divide"):
        calls.reduce_scatter(make([1, 2, 3]))


@on_ranks(2, join)
def test_the_root_of_a_scatter_may_reuse_its_array_once_the_call_is_done(context):
    array = np.ones(2 * LARGE)
    request = context.nonblocking.scatter(array)
    allfold.wait_any([request])
    array[:] = 7
    assert (request.wait() == 1).all()


@on_ranks(2, join)
def test_polling_with_a_short_limit_loses_no_object(context):
    if context.rank:
        context.send_object(np.ones(1 << 23), 0)
        return
    while True:
        with suppress(allfold.TimedOutError):
            assert context.with_timeout(0.001).recv_object(1).all()
            return


@pytest.mark.parametrize("end", ["abort", "shrink"])
def test_the_group_s_end_frees_a_rank_that_waits_for_an_object_s_arrays(end):
    def body(rank):
        context = join(rank)
        context.barrier()
        if rank.id == 1:
            # With no watcher, the arrays never follow the head.
            allfold._request.watcher.when_done = lambda *_: None
            context.nonblocking.send_object(of_rank(2), 0)
            signal.pause()
        if rank.id == 2:
            context.recv_bytes(0)
            context.abort("enough") if end == "abort" else context.with_timeout(60).shrink()
            signal.pause()
        receiving = context.nonblocking.recv_object(context.claim(1))
        context.send(b"", 2)
        with pytest.raises(allfold.AbortedError):
            receiving.wait(30)

    with Job(body, 3) as job:
        job.results(without=[1, 2])
