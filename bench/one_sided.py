#!/usr/bin/env python3
"""Times one-sided operations beside allfold's messages and Open MPI, in one run. See docs/one-sided.md."""

import argparse
import statistics
from dataclasses import replace

import compare
import network
from compare import Job, Rank, Times

MPI = "MPI_"
# A pattern, an operation of ours, and what it is held against.
CONTESTS = [
    ("ping-pong", "put_signal", "send_recv"),
    ("throughput", "put", "send_recv"),
    ("throughput", "put", "MPI_Put"),
    ("throughput", "get", "MPI_Get"),
    ("ping", "put", "MPI_Put"),
    ("ping", "get", "MPI_Get"),
]


def ranks(job: Job, pattern: str, op: str) -> list[Rank]:
    if not op.startswith(MPI):
        return [([*command, "--pattern", pattern], env) for command, env in compare.allfold(replace(job, op=op), "")]
    job = replace(job, op=op.removeprefix(MPI).lower())
    [(command, env)] = compare.openmpi(job, "")
    command[-len(job.case) - 1] = str(job.peers / "time-openmpi-window")
    component = "sm" if job.link == "shm" else "rdma"
    return [(command, env | {"PATTERN": pattern, "LINK": job.link, "OMPI_MCA_osc": component})]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--allfold", default="target/release/allfold", help="the allfold program")
    parser.add_argument("--link", choices=["tcp", "shm"], default="tcp")
    parser.add_argument("--sizes", type=compare.parse_sizes, default="8,64K,4M")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=120, help="limit on one program's run")
    args = parser.parse_args()
    job = Job(args.link, 2, "", "f32", args.sizes, network.peers(), args.allfold)

    runs: dict[tuple[str, str], list[Times]] = {(pattern, op): [] for pattern, *ops in CONTESTS for op in ops}
    order = list(runs)
    with network.network(0):
        for _ in range(args.rounds):
            for entry in order:
                runs[entry].append(compare.measure(ranks(job, *entry), args.seconds, whole_run=False))
            order.reverse()

    print(f"2 ranks, {job.link}: microseconds a call, ours / theirs (how many times as fast ours is)")
    print(f"{'':36}" + "".join(f"{size:>32}" for size in job.sizes))
    for pattern, *ops in CONTESTS:
        times = [[statistics.median(run[size] for run in runs[pattern, op]) for op in ops] for size in job.sizes]
        cells = [f"{ours:.3f} / {theirs:.3f} ({theirs / ours:.2f}x)" for ours, theirs in times]
        print(f"{pattern:12}{' / '.join(ops):24}" + "".join(f"{cell:>32}" for cell in cells))


if __name__ == "__main__":
    main()
