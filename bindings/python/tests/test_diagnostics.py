"""Seeing into a job: the log, stall warnings, status, traces and a rank's own records."""

import json
import logging
import os
import signal
import subprocess
import sys
from datetime import timedelta
from logging.handlers import QueueHandler

import allfold
import numpy as np
import pytest
from ranks import FORK, LIMIT, Job, run
from test_context import join


@pytest.mark.parametrize(("log", "lines"), [("", 1), ("off", 0), ("warn", 1)])
def test_a_warning_shows_once_with_no_setting_even_at_exit(log, lines):
    script = "import allfold, atexit; atexit.register(allfold.Context.from_env)"
    variables = os.environ | {"ALLFOLD_TIMEOT": "1", "ALLFOLD_LOG": log}
    ended = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True, check=True)
    assert ended.stderr.count("ALLFOLD_TIMEOT") == lines


@pytest.mark.parametrize(
    ("late_for", "words"),
    [("rendezvous", "rendezvous has waited"), ("collective", "all_reduce #1 has waited"), ("message", "has waited")],
)
def test_a_stall_is_logged_while_the_call_still_waits(late_for, words):
    records = FORK.Queue()

    def body(rank):
        def be_late(step):
            while rank.id == 1 and step == late_for:
                record = records.get(timeout=LIMIT)
                if words in record.message and "rank 1" in record.message:
                    return record.name, record.levelname

        if rank.id == 0:
            logging.getLogger().addHandler(QueueHandler(records))
        seen = be_late("rendezvous")
        with allfold.Context.from_env(timeout=60, stall_warning=timedelta(milliseconds=100)) as context:
            seen = seen or be_late("collective")
            assert context.all_reduce(1) == 2
            seen = seen or be_late("message")
            context.send(b"", 0) if rank.id else context.recv_bytes(1)
        return seen

    assert run(body, 2) == [None, ("allfold", "WARNING")]


def test_the_status_names_a_late_rank_and_a_stopped_one():
    def body(rank):
        context = join(rank)
        pids = context.all_gather_object(os.getpid())
        context.barrier()
        if rank.id == 2:
            os.kill(os.getpid(), signal.SIGSTOP)
        if rank.id == 0:
            context.all_reduce(np.ones(3, "f4"))
        status = context.group_status()
        while [it.state for it in status.ranks][::2] != ["answering", "silent"] or 3 not in (
            it.sequence for it in status.calls
        ):
            status = context.group_status()
        [call] = (call for call in status.calls if call.sequence == 3)
        assert (call.operation, call.tag, call.call) == ("all_reduce", 0, "all_reduce(3 x f32, sum)")
        assert (call.waiting, call.late, status.failure) == ((0,), (1,), None)
        assert [(it.peer.pid, it.state) for it in status.ranks] == list(zip(pids, ["answering"] * 2 + ["silent"]))
        assert "barrier #2" in status.ranks[1].activity
        assert "rank 1 has not entered it, and rank 2 does not answer" in str(status)

    with Job(body, 3) as job:
        job.results(without=[0, 2])


def test_a_trace_is_whole_even_if_the_context_is_never_closed(tmp_path):
    script = """if True:
        import allfold, ctypes, pathlib
        context = allfold.Context.from_env(timeout=60, trace=pathlib.Path("a trace"), stall_warning=None)
        group = context.split(0)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(group))  # Python does not promise to free objects at exit.
        for _ in range(5):
            group.all_reduce(1)
    """
    program = [sys.executable, "-m", "allfold"]
    for command in (["run", "-n", "2", "--", sys.executable, "-c", script], ["trace", "a trace"]):
        subprocess.run(program + command, cwd=tmp_path, timeout=LIMIT, check=True)
    events = json.loads((tmp_path / "a trace/trace.json").read_text())["traceEvents"]
    assert sum(event["name"].startswith("all_reduce") for event in events) == 2 * 5


def test_a_rank_s_own_records():
    def body(rank):
        context = allfold.Context.from_env(timeout=60, host_id=f"host{rank.id // 2}")
        context.all_reduce(np.ones(3, "f4"))
        assert context.hosts == [0, 0, 1]
        assert context.recent_calls() == [
            allfold.CallRecord(
                operation="all_reduce", sequence=1, tag=0, call="all_reduce(3 x f32, sum)", finished=True
            )
        ]
        assert "rank" in dict(context.explain())["launcher"]
        pids = context.all_gather_object(os.getpid())
        if rank.id == 0:
            before = context.traffic()[2].sent
            context.send(bytes(1000), 2)
            traffic = context.traffic()[2]
            assert (traffic.peer.pid, traffic.link, traffic.sent - before) == (pids[2], "tcp", 1000)
        context.barrier()

    run(body, 3)
