#!/usr/bin/env python3
"""Times an 8-byte all-reduce over shared memory, with and without ALLFOLD_TRACE, in alternating turns.

Usage: bench/trace_cost.py [-n RANKS] [--turns N] [--baseline PROGRAM] [--count]
Build first: cargo build --release
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile

PROGRAM = "target/release/allfold"
CALL = ["bench", "all_reduce", "--sizes", "8", "--check", "0", "--json"]


def run(command: list[str], is_traced: bool) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as directory:
        variables = os.environ | {"ALLFOLD_TRACE": directory if is_traced else ""}
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=True)


def nanoseconds(program: str, is_traced: bool, ranks: int) -> float:
    # One long batch, so that the mean includes the thread that writes the trace.
    output = run([program, *CALL, "-n", str(ranks), "--iters", "500000"], is_traced).stdout
    return 1000 * float(json.loads(output)["time_us"])


def instructions(program: str, is_traced: bool) -> float:
    """Those of one call in a world of one, which has no waits to count."""

    def total(calls: int) -> int:
        valgrind = ["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null"]
        report = run([*valgrind, program, *CALL, "--iters", str(calls)], is_traced).stderr
        return int(re.findall(r"Collected : (\d+)", report)[0])

    return (total(300_000) - total(100_000)) / 200_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=2, dest="ranks")
    parser.add_argument("--turns", type=int, default=60)
    parser.add_argument("--baseline", help="another build of the program, to compare with")
    parser.add_argument("--count", action="store_true", help="count instructions with valgrind instead")
    arguments = parser.parse_args()
    cases = {"off": (PROGRAM, False), "on": (PROGRAM, True)}
    if arguments.baseline:
        cases["baseline"] = (arguments.baseline, False)
    if arguments.count:
        for name, case in cases.items():
            print(f"{name:8} {instructions(*case):6.1f} instructions")
        return
    turns = [
        {name: nanoseconds(*case, arguments.ranks) for name, case in cases.items()} for _ in range(arguments.turns)
    ]
    for name in cases:
        time = statistics.median(turn[name] for turn in turns)
        low, middle, high = statistics.quantiles(turn[name] - turn["off"] for turn in turns)
        print(f"{name:8} {time:6.1f} ns, which is {middle:+.1f} ns beside off (quartiles {low:+.1f} and {high:+.1f})")


if __name__ == "__main__":
    main()
