"""Runs each program here at two ranks, on Gloo and then with ALLFOLD_REPLACE_GLOO, and compares every digit.

Usage: compare.py [NAME...]. Run it in a network namespace that has only loopback, as `.ci/pytorch frameworks` does.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAMS = ["accelerate", "trainer", "tensor_parallelism", "lightning", "deepspeed 1", "deepspeed 2", "deepspeed 3"]
NO_TELEMETRY = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "WANDB_MODE": "disabled"}
NO_CLOUD = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
TORCHRUN = (
    "-m torch.distributed.run --nproc-per-node=2 --local-addr=127.0.0.1 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
)


def results(program, replaces):
    name, *arguments = program.split()
    command = [sys.executable, *TORCHRUN.split(), Path(__file__).resolve().with_name(f"with_{name}.py"), *arguments]
    variables = os.environ | NO_TELEMETRY | NO_CLOUD | ON_THE_CPU | {"ALLFOLD_REPLACE_GLOO": str(replaces)}
    with tempfile.TemporaryDirectory() as folder:
        ended = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        ranks = [json.loads(Path(folder, f"rank{rank}.json").read_text()) for rank in range(2)]
    assert [rank.pop("runs_gloo") for rank in ranks] == [not replaces] * 2
    return ranks


def main(programs):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this must run in a network namespace of its own"
    for program in programs:
        ours, gloo_s = results(program, replaces=True), results(program, replaces=False)
        assert ours == gloo_s and len(set(ours[0]["numbers"])) > 1, f"{program}: {ours} != {gloo_s}"
        print(f"{program}: the same as on Gloo, ending in {ours[0]['numbers'][-1]!r}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or PROGRAMS)
