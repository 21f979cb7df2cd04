#!/usr/bin/env python3
"""Measures what a few cores can of many ranks on one host: processor time and shared memory. See docs/performance.md."""

import argparse
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import network
from compare import Job, Library, Times, allfold, measure, openmpi
from survey import size_name

CASES = {"all_reduce": [8, 64 << 10, 1 << 20], "broadcast": [1 << 20], "all_to_all": [1 << 20]}


def shared_bytes() -> int:
    """All the shared memory in use on this machine."""
    fields = Path("/proc/meminfo").read_text().split()
    return int(fields[fields.index("Shmem:") + 1]) << 10


def run(job: Job, library: Library) -> tuple[Times, int]:
    """The microseconds of each size, and the most shared memory that the job held."""
    before = peak = shared_bytes()
    with ThreadPoolExecutor() as pool:
        times = pool.submit(measure, library(job, ""), 120, False)
        while not times.done():
            peak = max(peak, shared_bytes())
            time.sleep(0.02)
    return times.result(), peak - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--allfold", default="target/release/allfold", help="the allfold program")
    parser.add_argument("--ranks", type=int, nargs="+", default=[8, 32, 64])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    cores, peers = len(os.sched_getaffinity(0)), network.peers()
    if min(args.ranks) <= cores:
        parser.error("the ranks must outnumber the cores, so that they keep them all busy")
    print("| Call | Ranks | Size | allfold, CPU µs | Open MPI | allfold, MiB a rank | Open MPI |")
    print("|---|" + "--:|" * 6)
    with network.network(0, None):
        for ranks, (op, sizes) in ((ranks, case) for ranks in args.ranks for case in CASES.items()):
            job = Job("shm", ranks, op, "f32", sizes, peers, args.allfold)
            rounds = [[run(job, library) for library in (allfold, openmpi)] for _ in range(args.rounds)]
            turns = list(zip(*rounds, strict=True))
            memory = [f"{statistics.median(held for _, held in turn) / ranks / 2**20:.2f}" for turn in turns]
            for size in sizes:
                ours, theirs = (cores * statistics.median(times[size] for times, _ in turn) for turn in turns)
                cells = [op, str(ranks), size_name(size), f"{ours:,.0f}", f"{theirs / ours:.2f}×", *memory]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
