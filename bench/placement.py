#!/usr/bin/env python3
"""Times an 8-byte all-reduce of two ranks that are placed on cores in different ways. See docs/performance.md."""

import argparse
import json
import os
import statistics
import subprocess
from pathlib import Path

import network

FIRST, SECOND = sorted(os.sched_getaffinity(0))[:2]
# Each rank's cores when it starts, and the cores that both are moved to once they run.
PLACEMENTS: dict[str, tuple[list[set[int]], set[int] | None]] = {
    "free": ([{FIRST, SECOND}] * 2, None),
    "bound": ([{FIRST}, {SECOND}], None),
    "started on one core": ([{FIRST}] * 2, None),
    "moved to one core": ([{FIRST, SECOND}] * 2, {FIRST}),
}


def measure(allfold: str, transport: str, start: list[set[int]], later: set[int] | None) -> float:
    """The time of the last of three rows. The ranks are moved after the first."""
    ranks = []
    for rank, cores in enumerate(start):
        command = ["taskset", "-c", ",".join(map(str, cores)), allfold, "bench", "all_reduce", "--sizes", "8,8,8"]
        env = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
        env = os.environ | env | {"ALLFOLD_TRANSPORT": transport}
        ranks.append(subprocess.Popen([*network.on_hub(), *command, "--json"], env=env, stdout=subprocess.PIPE))
    rows = []
    for line in ranks[0].stdout or []:
        rows.append(json.loads(line))
        if later and len(rows) == 1:
            for thread in (thread for rank in ranks for thread in Path(f"/proc/{rank.pid}/task").iterdir()):
                os.sched_setaffinity(int(thread.name), later)
    if {rank.wait() for rank in ranks} != {0}:
        raise SystemExit("a rank failed")
    return float(rows[-1]["time_us"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--allfold", default="target/release/allfold", help="the allfold program")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print("| Link |", " | ".join(PLACEMENTS), "|")
    with network.network(0, None):
        for link, transport in (("shm", "auto"), ("tcp", "tcp")):
            rounds = [[measure(args.allfold, transport, *it) for it in PLACEMENTS.values()] for _ in range(args.rounds)]
            print(f"| {link} |", " | ".join(f"{statistics.median(it):.2f}" for it in zip(*rounds, strict=True)), "|")


if __name__ == "__main__":
    main()
