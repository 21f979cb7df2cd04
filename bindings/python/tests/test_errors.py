"""That errors are true, and reach somebody."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import allfold
import numpy as np
import pytest
from ranks import FORK, LIMIT, interrupted, on_ranks, run
from test_context import join


@pytest.mark.parametrize(
    ("store", "first"),
    [("file", 0), ("tcp", 0), ("tcp", 1)],
    ids=["leader", "host of the store", "without a store"],
)
def test_a_rendezvous_can_be_tried_again_after_ctrl_c(store, first):
    may_come = FORK.Event()

    def body(rank):
        settings = {"timeout": 60, "store": Path(rank.directory) if store == "file" else None}
        if rank.id == first:
            with interrupted():
                allfold.Context.from_env(**settings)
            may_come.set()
        assert may_come.wait(LIMIT)
        with allfold.Context.from_env(**settings) as context:
            return context.all_reduce(1)

    assert run(body, 2) == [2, 2]


def test_a_rank_that_retries_is_no_duplicate_to_those_that_waited():
    may_come = FORK.Event()

    def body(rank):
        if rank.id == 1:
            with interrupted():
                join(rank)
            may_come.set()
        assert rank.id == 0 or may_come.wait(LIMIT)
        with join(rank) as context:
            return context.all_reduce(1)

    assert run(body, 3) == [3] * 3


@pytest.mark.parametrize("transport", ["auto", "tcp"])
@pytest.mark.parametrize("wait", ["collective", "message", "subgroup"])
def test_an_exception_that_leaves_a_with_block_reaches_the_peers(transport, wait):
    have_split = FORK.Barrier(5, timeout=LIMIT)

    def body(rank):
        context = allfold.Context.from_env(timeout=60, transport=transport)
        group = context.split(0)
        have_split.wait()  # The failure could overtake a slow rank's split.
        with pytest.raises((KeyError, allfold.PeerLostError)) as raised, closing(group), context:
            if rank.id == 3:
                context.send(b"last words", 0)
                raise KeyError("bad shard")
            if rank.id == 0:
                assert context.recv_bytes(3) == b"last words"
            if wait == "message":
                context.recv_bytes(3)
            (group if wait == "subgroup" else context).barrier()
        return str(raised.value)

    *others, _ = run(body, 5)[:4]
    assert all("rank 3" in text and "it raised KeyError: 'bad shard'" in text for text in others), others


@on_ranks(2, join)
def test_a_clean_exit_is_no_failure(context):
    context.barrier()
    if context.rank:
        with pytest.raises(SystemExit), context:
            sys.exit(0)
        return
    with pytest.raises(allfold.PeerLostError) as lost:
        context.barrier()
    assert lost.value.cause == "has left the group"


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("all_reduce", lambda context: context.all_reduce(object(), out=np.ones(1))),
        ("exclusive_scan", lambda context: context.scan([1], exclusive=True)),
        ("gather", lambda context: context.nonblocking.gather(np.ones(1), root=-1)),
        ("window", lambda context: context.window(1, "no such dtype")),
        ("split", lambda context: context.split("red")),
    ],
)
@on_ranks(2, join)
def test_a_mismatch_shows_the_call_that_was_refused(context, name, call):
    if context.rank == 0:
        with pytest.raises(allfold.RefusedError, match=f"^{name} was refused"):
            call(context)
        return
    with pytest.raises(allfold.MismatchError) as mismatch:
        context.barrier()
    assert (mismatch.value.sequence, mismatch.value.calls) == (
        1,
        (f"{name} with arguments that it refused", "barrier()"),
    )


@on_ranks(2, join)
def test_a_non_blocking_call_is_refused_at_once(context):
    for refused in (
        lambda: context.nonblocking.all_reduce(np.ones(4), "band"),
        lambda: context.nonblocking.send(b"", 2),
        lambda: context.nonblocking.recv_object(2),
    ):
        with pytest.raises(allfold.RefusedError):
            refused()
    context.barrier()


@on_ranks(2, join)
def test_what_a_signal_s_handler_raises_is_no_refusal(context):
    def handler(*_):
        raise ValueError("the handler's own")

    if context.rank == 0:
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(ValueError, match="^the handler's own$"):
            context.all_reduce(np.ones(1))


@on_ranks(2, join)
def test_an_error_s_facts_are_attributes(context):
    def facts(call, *names):
        with pytest.raises(allfold.Error) as raised:
            call()
        return tuple(getattr(pickle.loads(pickle.dumps(raised.value)), name) for name in names)

    rank, pids = context.rank, context.all_gather_object(os.getpid())
    context.send(b"abc", rank, 4)
    assert facts(lambda: context.recv(bytearray(1), rank, None), "rank", "tag", "length", "capacity") == (rank, 4, 3, 1)
    assert facts(lambda: context.with_timeout(0.01).recv_bytes(rank), "after", "sequence") == (0.01, None)
    sequence, reason = facts(lambda: context.broadcast(np.ones(1), 2), "sequence", "reason")
    assert (sequence, reason) == (2, "root 2 is out of range for a group of 2")
    assert facts(lambda: allfold.Context.from_env(streams="many"), "name", "value") == ("ALLFOLD_STREAMS", "many")
    spare = context.split(0)
    if rank:
        spare.abort("enough")
    assert facts(spare.barrier, "rank", "reason") == (1, "enough")
    if rank:
        context.close()
    else:
        peer, cause = facts(context.barrier, "peer", "cause")
        assert (peer.rank, peer.pid, cause) == (1, pids[1], "has left the group")


def test_python_exits_while_a_reduction_function_is_running():
    script = """if True:
        import allfold, numpy as np, threading, time
        context, is_running = allfold.Context.from_env(timeout=60), threading.Event()
        slow = allfold.Reduction.custom(lambda left, right: is_running.set() or time.sleep(0.05))
        context.nonblocking.all_reduce(np.ones(1 << 23), slow)
        is_running.wait(1)
    """
    launch = [sys.executable, "-m", "allfold", "run", "-n", "2", "--", sys.executable, "-c", script]
    ended = subprocess.run(launch, capture_output=True, text=True, timeout=LIMIT, check=False)
    assert ended.returncode == 0 and "Traceback" not in ended.stderr, ended.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has RDMA")
def test_the_wheel_has_rdma_and_says_why_it_cannot_use_it():
    def body(rank):
        os.environ["ALLFOLD_RDMA_DEVICE"] = "absent0"
        with pytest.raises(allfold.Error, match=r"could not use RDMA: .*(libibverbs|ALLFOLD_RDMA_DEVICE)"):
            allfold.Context.from_env(timeout=60, transport="rdma")

    run(body, 2)


@on_ranks(2, join)
def test_a_call_loses_its_turn_whatever_its_arguments_raise(context):
    class Broken:
        def __array__(self):
            raise RuntimeError("no values today")

    with pytest.raises(RuntimeError, match="^no values today$" if context.rank else "all_gather with arguments that"):
        context.all_gather(Broken() if context.rank else np.ones(1))


@on_ranks(2, join)
def test_a_refusal_by_the_package_has_the_call_s_number(context):
    context.barrier()
    with pytest.raises(allfold.RefusedError) as refused:
        context.all_reduce([1])
    assert (refused.value.operation, refused.value.sequence) == ("all_reduce", 2)
