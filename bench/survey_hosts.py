#!/usr/bin/env python3
"""Runs the comparisons between hosts in docs/performance.md, and prints their tables."""

import argparse
import json
import os
import statistics
import subprocess
from collections.abc import Callable
from typing import NamedTuple

from survey import COMPARE, OTHERS, Results, size_name

UNSHAPED = 1_000_000  # Mbit/s


class Case(NamedTuple):
    op: str
    hosts: int
    sizes: str
    mbit: int = 1000
    rtt_ms: int = 0

    def run(self, rounds: int, only: str = "allfold,gloo", **settings: str) -> Results:
        line = ["--link", "hosts", "--mbit", str(self.mbit), "--rtt", str(self.rtt_ms)]
        flags = ["-n", str(self.hosts), "--sizes", self.sizes, "--rounds", str(rounds), "--only", only, "--json"]
        printed = subprocess.check_output([COMPARE, self.op, *line, *flags], env=os.environ | settings)
        results: Results = json.loads(printed)
        return results


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def head(*titles: str) -> None:
    row(*titles)
    print("|---|" + "--:|" * (len(titles) - 1))


def beside(results: Results, size: str, *columns: str) -> list[str]:
    """allfold's milliseconds, and then each column as a multiple of them."""
    ours = results["allfold"][size]
    ratios = [f"{results[name][size] / ours:.2f}×" if name in results else "" for name in columns]
    return [f"{ours / 1000:.1f}", *ratios]


def short_links(rounds: int) -> None:
    head("Call", "Hosts", "allfold, ms", "Gloo", "Open MPI, best", "line")
    for hosts, only in (4, "allfold,gloo,openmpi-best"), (7, "allfold,gloo"):
        for op in "all_reduce", *OTHERS:
            results = Case(op, hosts, "8M").run(rounds, only)
            row(op, hosts, *beside(results, str(8 << 20), "gloo", "openmpi-best", "line"))


def long_links(rounds: int) -> None:
    cases = [Case("all_reduce", 4, "8,64K,1M,16M", rtt_ms=rtt) for rtt in (2, 20)]
    cases += [Case("all_reduce", 2, "16M", mbit, 20) for mbit in (1000, 10_000)]
    cases += [Case(op, 4, "16M", rtt_ms=20) for op in OTHERS]
    head("Call", "Hosts", "Gbit/s", "Round trip, ms", "Size", "allfold, ms", "Gloo", "limit")
    for case in cases:
        results = case.run(rounds)
        for size in results["allfold"]:
            times = beside(results, size, "gloo", "limit")
            row(case.op, case.hosts, case.mbit // 1000, case.rtt_ms, size_name(int(size)), *times)


def reconnection(rounds: int) -> None:
    head("Link", "Hosts", "Size", "`ALLFOLD_RECONNECT=off`, µs", "`on`, µs", "Cost")
    for case, turns in (
        (Case("all_reduce", 4, "8M"), rounds),
        (Case("all_reduce", 2, "8,64K,16M", UNSHAPED), 3 * rounds),
    ):
        runs = [
            [case.run(1, "allfold", ALLFOLD_RECONNECT=value)["allfold"] for value in ("off", "on")]
            for _ in range(turns)
        ]
        link = "unshaped" if case.mbit == UNSHAPED else f"{case.mbit // 1000} Gbit/s"
        for size in runs[0][0]:
            off, on = (statistics.median(run[which][size] for run in runs) for which in (0, 1))
            row(link, case.hosts, size_name(int(size)), f"{off:,.1f}", f"{on:,.1f}", f"{on / off - 1:.1%}")


def precision(rounds: int) -> None:
    head("Precision", "allfold, ms", "Gloo")
    for name in "reproducible", "bf16-wire", "int8-wire":
        results = Case("all_reduce", 4, "8M").run(rounds, ALLFOLD_PRECISION=name)
        row(f"`{name}`", *beside(results, str(8 << 20), "gloo"))


def main() -> None:
    tables: dict[str, Callable[[int], None]] = {
        table.__name__: table for table in (short_links, long_links, reconnection, precision)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=tables, help="make one table")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each library")
    args = parser.parse_args()
    for name in [args.only] if args.only else tables:
        print(f"\n## {name}\n")
        tables[name](args.rounds)


if __name__ == "__main__":
    main()
