"""Seeing into a job of PyTorch's that knows nothing of allfold."""

import json
import os
import socket
import subprocess
import sys
from subprocess import PIPE

from ranks import LIMIT

# It sets up no logging, and never destroys its groups. Rank 1 is late until its input ends.
PROGRAM = """
import datetime, os, sys, torch, torch.distributed as dist
rank = int(os.fork() == 0)
dist.init_process_group("allfold", f"file://{sys.argv[1]}", datetime.timedelta(minutes=1), 2, rank)
group = dist.new_group([0, 1])
if rank:
    sys.stdin.read()
for _ in range(5):
    dist.all_reduce(torch.ones(1), group=group)
sys.exit(0 if rank else os.wait()[1])
"""


def allfold(*arguments):
    return subprocess.check_output([sys.executable, "-m", "allfold", *arguments], text=True, timeout=LIMIT)


def test_a_stall_shows_on_standard_error_and_in_the_trace(tmp_path):
    trace, command = tmp_path / "trace", [sys.executable, "-c", PROGRAM, tmp_path / "store"]
    settings = {"ALLFOLD_STALL_WARNING": "100ms", "ALLFOLD_TRACE": str(trace), "ALLFOLD_LOG": ""}
    variables = os.environ | settings | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    with subprocess.Popen(command, env=variables, stdin=PIPE, stderr=PIPE, text=True) as job:
        warning = next(line for line in job.stderr if line.startswith("all_reduce #1 has waited"))
        _, rest = job.communicate(timeout=LIMIT)
    assert job.returncode == 0, rest
    assert "rank 1 (" in warning and "has not entered it" in warning
    allfold("trace", trace)
    events = json.loads((trace / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"].startswith("all_reduce") for event in events) == 2 * 5
