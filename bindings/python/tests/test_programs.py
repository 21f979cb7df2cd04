"""The `allfold` command that the wheel installs, and the examples."""

import json
import re
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import allfold
import pytest

COMMAND = Path(sysconfig.get_path("scripts"), "allfold")
EXAMPLES = Path(__file__).parents[3] / "examples" / "python"


def output_of(*command):
    return subprocess.check_output(command, text=True, timeout=600)


def test_the_command_has_the_package_s_version_and_its_own_exit_status():
    assert output_of(COMMAND, "--version") == f"allfold {allfold.__version__}\n"
    assert subprocess.call([COMMAND, "run", "-n", "2", "--", sys.executable, "-c", "exit(5)"]) == 5


def test_the_command_starts_copies_of_itself():
    line = json.loads(output_of(COMMAND, "bench", "all_reduce", "-n", "2", "--sizes", "8", "--json"))
    assert (line["bytes"], line["wrong"]) == (8, 0)


def test_ctrl_c_ends_the_command():
    command = [COMMAND, "store", "--listen", "127.0.0.1:0"]
    # A shell starts its background jobs with SIGINT ignored, which the command would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as store:
        try:
            assert b"127.0.0.1" in store.stdout.readline()
            store.send_signal(signal.SIGINT)
            assert b"Traceback" not in store.communicate(timeout=30)[0]
        finally:
            store.kill()


def test_the_numpy_example():
    output = output_of(COMMAND, "run", "-n", "2", "--", sys.executable, EXAMPLES / "all_reduce.py")
    assert sorted(re.findall(r"\d of 2: 0\.5", output)) == ["0 of 2: 0.5", "1 of 2: 0.5"]


def test_fine_tuning_gives_gloo_s_losses():
    pytest.importorskip("transformers")

    def losses(backend):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
        output = output_of(*torchrun, *meeting, EXAMPLES / "finetune.py", "--steps=3", f"--backend={backend}")
        return re.findall(r"loss (\d+\.\d+)", output)

    ours = losses("allfold")
    assert len(ours) == 3 and ours == losses("gloo")


def test_training_survives_a_killed_rank():
    if not hasattr(pytest.importorskip("torch.distributed"), "shrink_group"):
        pytest.skip("this version of PyTorch cannot shrink a group")
    command = [COMMAND, "run", "-n", "3", "--grace", "none", "--label", "--", sys.executable, EXAMPLES / "survive.py"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=280, check=False).stdout
    losses = dict(re.findall(r"(step \d+: \d) ranks, loss (\S+),", output))
    assert float(losses["step 20: 2"]) < float(losses["step 1: 3"]) / 2
    [(one, weights), (other, same_weights)] = sorted(
        re.findall(r"rank (\d) ends with weights that sum to (\S+)", output)
    )
    assert (one, other, weights) == ("1", "2", same_weights)
