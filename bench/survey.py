#!/usr/bin/env python3
"""Runs the comparisons on one host in docs/performance.md, prints their tables, and draws the README's chart."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

Results = dict[str, dict[str, float]]  # library -> bytes -> microseconds

COMPARE = Path(__file__).parent / "compare.py"
NAMES = {"gloo": "Gloo", "openmpi": "Open MPI", "mpich": "MPICH", "intelmpi": "Intel MPI", "bare": "bare loop"}
OTHERS = ("broadcast", "all_gather", "reduce_scatter", "all_to_all")
LINKS = ("tcp", "shm")


class Case(NamedTuple):
    op: str
    link: str
    ranks: int
    sizes: str
    dtype: str = "f32"

    def run(self, rounds: int) -> Results:
        flags = ["--link", self.link, "-n", str(self.ranks), "--sizes", self.sizes, "-d", self.dtype]
        printed = subprocess.check_output([COMPARE, self.op, *flags, "--rounds", str(rounds), "--json"])
        results: Results = json.loads(printed)
        return results


HEADLINE = [Case("all_reduce", link, 2, "8,1K,64K,1M,5M,16M,128M") for link in LINKS]
TABLES = {
    "All-reduce, 2 ranks": HEADLINE + [Case("all_reduce", "tcp", 2, "16M", dtype) for dtype in ("f16", "bf16")],
    "Other collectives, 2 ranks": [Case(op, link, 2, "1K,1M,16M") for link in LINKS for op in OTHERS],
    "More ranks than cores": [Case("all_reduce", link, n, "8,64K,1M,16M") for link in LINKS for n in (3, 8)],
}


def size_name(size: float) -> str:
    unit, name = next(pair for pair in ((1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")) if size >= pair[0])
    return f"{size / unit:g} {name}"


def median_time(runs: list[Results], library: str, size: str) -> float:
    return statistics.median(run[library][size] for run in runs)


def median_ratio(runs: list[Results], library: str, size: str) -> float:
    """Only times from one run are compared."""
    return statistics.median(run[library][size] / run["allfold"][size] for run in runs)


def print_table(title: str, cases: dict[Case, list[Results]]) -> None:
    libraries = [name for name in NAMES if any(name in runs[0] for runs in cases.values())]
    print(f"\n## {title}\n")
    print("| Call | Link | Ranks | Size | allfold, µs |", " | ".join(NAMES[name] for name in libraries), "|")
    print("|---|---|" + "--:|" * (3 + len(libraries)))
    for case, runs in cases.items():
        for size in runs[0]["allfold"]:
            ours = median_time(runs, "allfold", size)
            ratios = [f"{median_ratio(runs, name, size):.2f}×" if name in runs[0] else "" for name in libraries]
            call = case.op if case.dtype == "f32" else f"{case.op}, {case.dtype}"
            time = f"{ours:,.{2 if ours < 100 else 0}f}"
            print("|", " | ".join([call, case.link, str(case.ranks), size_name(int(size)), time, *ratios]), "|")


def draw_chart(cases: dict[Case, list[Results]], path: Path) -> None:
    from matplotlib.figure import Figure

    colours = {"allfold": "#d1342f", "gloo": "#555555", "openmpi": "#2a7ab9", "mpich": "#2e9c5a", "intelmpi": "#c98a1b"}
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, (case, runs) in zip(figure.subplots(1, 2, sharey=True), cases.items(), strict=True):
        sizes = [int(size) for size in runs[0]["allfold"]]
        for name in filter(runs[0].__contains__, colours):
            times = [median_time(runs, name, str(size)) for size in sizes]
            width = 2.5 if name == "allfold" else 1.2
            axes.loglog(sizes, times, "o-", color=colours[name], label=NAMES.get(name, name), lw=width, ms=4)
        axes.set_title(f"all_reduce, 2 ranks, {'TCP' if case.link == 'tcp' else 'best link on one host'}")
        axes.set_xticks(sizes, [size_name(size) for size in sizes], fontsize=8)
        axes.minorticks_off()
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    figure.supylabel("µs a call (lower is better)", fontsize=10)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="how often to run it all; medians are reported")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each library in one run")
    parser.add_argument("--chart", type=Path, help="where to draw the chart, which needs matplotlib")
    args = parser.parse_args()
    measured: dict[Case, list[Results]] = {case: [] for cases in TABLES.values() for case in cases}
    for run in range(args.runs):
        for case, runs in measured.items():
            print(f"run {run + 1}:", *case, file=sys.stderr)
            runs.append(case.run(args.rounds))
    for title, cases in TABLES.items():
        print_table(title, {case: measured[case] for case in cases})
    if args.chart:
        draw_chart({case: measured[case] for case in HEADLINE}, args.chart)


if __name__ == "__main__":
    main()
