"""The rest of the library: matching messages, asyncio, custom reductions, windows and growing."""

import asyncio
import os
import signal
from datetime import timedelta
from pathlib import Path

import allfold
import numpy as np
import pytest
from ranks import Job, interrupted, on_ranks, run
from test_context import both_ways, join


@on_ranks(2, join)
def test_any_tag_probes_and_claims(context):
    if context.rank:
        context.barrier()
        for tag in (7, 5, 6):
            context.send(bytes([tag]) * tag, 0, tag)
        request = context.nonblocking.send(b"sync", 0, synchronous=True)
        context.barrier()
        assert not request.done()
        context.barrier()
        request.wait()
        return
    assert context.try_probe(tag=None) is context.try_claim(tag=None) is None
    probing = context.nonblocking.probe(1, 6)
    context.barrier()
    assert probing.wait().nbytes == 6
    assert context.probe(tag=None).tag == context.try_probe(1, None).tag == 7
    message = context.claim(tag=None)
    assert (message.source, message.tag, message.nbytes) == (1, 7, 7)
    out = bytearray(9)
    assert (context.recv(out, tag=None).tag, out[:6]) == (5, b"\5\5\5\5\5\0")
    assert context.try_claim(tag=6).nbytes == 6  # Dropped, it is put back.
    assert context.recv_bytes(1, 6) == b"\6" * 6
    assert context.recv_bytes(message) == b"\7" * 7
    with pytest.raises(allfold.RefusedError, match="None means any"):
        context.recv(out, -1)
    context.barrier()
    context.barrier()
    assert context.recv_bytes() == b"sync"


def test_a_receive_from_any_rank_can_hear_of_a_death():
    kept = []  # A survivor that closed its context would be a second loss.

    def body(rank):
        kept.append(context := join(rank))
        context.barrier()
        if rank.id == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(allfold.PeerLostError) as lost:
            context.recv_object(fail_on_loss=True)
        return lost.value.peer.rank

    with Job(body, 3) as job:
        assert job.results(without=[2]) == [2, 2]


@on_ranks(2, join)
def test_waiting_for_any_request(context):
    if context.rank:
        context.barrier()
        context.send_object(np.ones(1 << 16), 0, 1)
        return
    requests = [context.nonblocking.recv_bytes(0), context.nonblocking.recv_object(1, 1)]
    with pytest.raises(allfold.UnfinishedError):
        allfold.wait_any(requests * 2, timedelta(milliseconds=10))
    context.barrier()
    assert allfold.wait_any(requests) == 1
    assert requests[1].done() and requests[1].wait().all()


@on_ranks(2, join)
def test_requests_can_be_awaited(context):
    calls, other = context.nonblocking, 1 - context.rank

    async def main():
        receiving = calls.recv_object(other)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(receiving, 0.01)
        await calls.barrier()
        sending = calls.send_object(np.arange(1 << 16), other)
        one, same, total, _ = await asyncio.gather(
            receiving, asyncio.ensure_future(receiving), calls.all_reduce(2), sending
        )
        assert (one is same, one[-1], total) == (True, 65535, 4)
        with pytest.raises(allfold.TimedOutError):
            await context.with_timeout(0.01).nonblocking.recv_bytes(other, 5)
        await calls.barrier()

    asyncio.run(main())


@both_ways
@on_ranks(3, join)
def test_custom_reductions(context, way):
    calls, rank = way(context), context.rank
    terms = np.random.default_rng(0).integers(0, 5, (3, 10_001, 2, 2))

    def after(own, *arguments, **keywords):
        own = own.copy()
        calls.all_reduce(own, allfold.Reduction.custom(*arguments, **keywords))
        return own

    def multiply(left, right):
        return (left.reshape(-1, 2, 2) @ right.reshape(-1, 2, 2)).reshape(-1, 4)

    def least(left, right):
        np.copyto(left, right, where=right["value"] < left["value"])

    np.testing.assert_allclose(after(terms[rank] / 2, np.logaddexp), np.log(np.exp(terms / 2).sum(axis=0)))
    product = after(terms[rank], multiply, record_len=4, commutative=False)
    np.testing.assert_array_equal(product, terms[0] @ terms[1] @ terms[2])
    assert after(np.array([rank + 1j]), np.multiply) == 1j * (1 + 1j) * (2 + 1j)
    located = np.zeros(10_001, [("value", "f8"), ("rank", "i4")])
    located["value"], located["rank"] = terms[rank, :, 0, 0], rank
    np.testing.assert_array_equal(after(located, least, commutative=False)["rank"], terms[:, :, 0, 0].argmin(axis=0))
    with pytest.raises(allfold.RefusedError, match="mix f32 and complex64"):
        calls.all_reduce_many([np.ones(2, "f4"), np.ones(1, "c8")], allfold.Reduction.custom(np.multiply))


@pytest.mark.parametrize("count", [2, 1 << 18])
@on_ranks(2, join)
def test_a_reduction_that_raises_ends_the_group_with_its_words(context, count):
    def broken(left, right):
        raise ValueError("no such unit")

    with pytest.raises(allfold.AbortedError, match="reduction function raised ValueError: no such unit"):
        context.all_reduce(np.ones(count), allfold.Reduction.custom(broken))


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_windows(transport):
    def body(_):
        context = allfold.Context.from_env(timeout=60, transport=transport)
        rank, other = context.rank, 1 - context.rank
        with context.window(4 + rank, np.complex64 if rank else "complex64", signals=2) as window:
            assert (window.dtype, window.len_of(0), window.len_of(1)) == ("complex64", 4, 5)
            table = np.array([[rank + 1j, 0], [2, 0]], "c8")
            window.put(table[:, 0], other, 1, signal=1, amount=3)
            window.wait_signal(1, 3, other, timedelta(minutes=1))
            window.get(table[:, 1], rank, 1)
            assert table[:, 1].tolist() == [other + 1j, 2]
            assert (window.read_signal(1), window.reset_signal(1), window.read_signal(1)) == (3, 3, 0)
            window.nonblocking.put(np.array([7], "c8"), other).wait()
            window.signal(other)
            window.flush()
            window.fence()
            window.nonblocking.get(table[0], other).wait()
            assert (table[0].tolist(), window.read_signal()) == ([7, rank + 1j], 1)
            for wrong in (np.zeros(2, "f4"), np.zeros(9, "c8")):
                with pytest.raises(allfold.RefusedError, match="^put was refused"):
                    window.put(wrong, other)
            window.fence()
        with pytest.raises(allfold.ClosedError):
            window.flush()
        with context.window(1, float, 1) as window:
            if rank:
                with interrupted():
                    window.wait_signal(0, 1, [0])
            context.barrier()

    run(body, 2)


def test_a_group_grows_through_a_path():
    def body(rank):
        settings = {"timeout": timedelta(minutes=1), "interface": "127.0.0.1"}
        if rank.id == 2:
            grown = allfold.Context.join(Path(rank.directory, "store"), **settings)
        else:
            context = allfold.Context.from_env(size=2, store=Path(rank.directory, "store"), **settings)
            with pytest.raises(allfold.RendezvousError, match="under-a-file"):
                context.grow(1, Path(__file__, "under-a-file"))
            grown = context.grow(1)
        with grown:
            return grown.timeout, grown.all_gather_object(rank.id)

    assert run(body, 3) == [(60, [0, 1, 2])] * 3


@on_ranks(2, join)
def test_a_context_from_an_all_gather(context):
    settings = {"interface": "127.0.0.1", "timeout": 0.1 + 59.2}
    with allfold.Context.from_all_gather(context.rank, 2, context.all_gather_bytes, **settings) as made:
        assert (made.all_reduce(1), made.timeout) == (2, pytest.approx(59.3))
    with pytest.raises(ZeroDivisionError):
        allfold.Context.from_all_gather(context.rank, 2, lambda _: 1 / 0, **settings)


@on_ranks(2, join)
def test_a_mistyped_store_fails_a_grow_on_every_rank(context):
    with pytest.raises(allfold.Error, match="no-such-scheme"):
        context.grow(*((None, "unused://") if context.rank else (1, "no-such-scheme://job")))
    assert context.all_reduce(1) == 2


def test_waiting_for_any_of_two_contexts_requests_leaves_an_await_working():
    async def main(one, other):
        requests = [context.nonblocking.recv_bytes(0) for context in (one, other)]
        task = asyncio.ensure_future(requests[0])
        await asyncio.sleep(0)
        with pytest.raises(allfold.UnfinishedError):
            allfold.wait_any(requests, 0.01)
        one.send(b"late", 0)
        assert await asyncio.wait_for(task, 60) == b"late"

    def body(_):
        with allfold.Context.from_env() as one, allfold.Context.from_env() as other:
            asyncio.run(main(one, other))

    run(body, 1)
