"""Follows docs/tutorial.md, and looks for the lines that it shows."""

import os
import re
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

TEXT = (Path(__file__).parents[3] / "docs/tutorial.md").read_text()


def blocks(title, language):
    section = TEXT.split(f"\n## {title}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def commands(title):
    return [line.split("#")[0] for block in blocks(title, "sh") for line in block.splitlines()]


def assert_shown(title, words, output):
    assert words in blocks(title, "text")[0]
    assert words in output


@pytest.fixture
def start(tmp_path):
    """Starts a command of the section `title`, beside the program with that section's fault."""
    processes = []

    def start(title, command, **variables):
        fault = textwrap.indent("".join(blocks(title, "python")), " " * 8)
        program = blocks("Write the program", "python")[0].replace("# Faults go here.\n", "\n" + fault)
        if not processes:
            (tmp_path / "fit.py").write_text(program)
        environment = {**os.environ, **variables, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        processes.append(subprocess.Popen(f"exec env {command}", shell=True, cwd=tmp_path, env=environment, **streams))
        return processes[-1]

    yield start
    for process in processes:
        process.terminate()
        process.wait()
        process.stdout.close()


def output_of(process, status=0):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == status, output
    return output


def test_one_host(start):
    title = "Run it on one host"
    assert output_of(start(title, *commands(title))) == blocks(title, "text")[0]


def test_two_launchers(start):
    title = "Run it on two hosts"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    launchers = [start(title, it.replace("node0", "localhost"), MASTER_PORT=port) for it in commands(title)]
    assert [output_of(it) for it in launchers] == [blocks("Run it on one host", "text")[0], ""]


def test_a_crash(start):
    title = "A rank crashes"
    output = output_of(start(title, *commands(title)), status=1)
    for words in "all_reduce #51 failed: rank 2 (", "it raised ValueError: a bad batch", "The cause: rank 2 (":
        assert_shown(title, words, output)


def test_a_hang(start):
    title = "A rank hangs"
    job = start(title, *commands("Run it on one host"), ALLFOLD_STALL_WARNING="200ms")
    assert any("all_reduce #51 has waited" in line and "rank 2 (" in line for line in job.stdout)
    output = output_of(start(title, *commands(title)))
    for words in "rank 2 has not entered it", "since all_reduce #50":
        assert_shown(title, words, output)


def test_a_slow_rank(start):
    title = "A rank is slow"
    output = [output_of(start(title, command)) for command in commands(title)][-1]
    for text in output, blocks(title, "text")[0]:
        assert re.search(r"^rank 2 \(.*\) is late", text, re.MULTILINE), text
