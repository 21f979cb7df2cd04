"""Times `dist.all_reduce` and a DDP step on allfold and on Gloo, taking turns in the same processes.

    torchrun --nproc-per-node 2 bench/torch_compare.py

A figure is the median over the rounds of the slowest rank's mean time for a call. Every turn has new tensors,
and the backends alternate in going first: where the allocator puts a model changes its step by a third.
"""

import argparse
import gc
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import cast

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

BACKENDS = ("gloo", "allfold")
WIDTH, LAYERS = 2048, 6  # 25.2 million parameters
WARM_UP_CALLS = 3  # DDP settles its buckets in its first two steps.
FEWEST_CALLS = 6

Step = Callable[[], object]
Case = Callable[[dist.ProcessGroup], Step]


def all_reduce(size: int, group: dist.ProcessGroup) -> Step:
    ranks = group.size()
    tensor = torch.arange(size // 4, dtype=torch.float32) % 1000
    expected = ranks * tensor + ranks * (ranks - 1) // 2
    tensor += group.rank()
    dist.all_reduce(tensor, group=group)
    if not torch.equal(tensor, expected):
        raise RuntimeError(f"{dist.get_backend(group)} gave a wrong sum of {size} bytes")
    # Zeros stay finite however often they are summed.
    return partial(dist.all_reduce, tensor.zero_(), group=group)


def ddp_step(group: dist.ProcessGroup) -> Step:
    layers = [layer for _ in range(LAYERS) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    model = DistributedDataParallel(nn.Sequential(*layers), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    sample = torch.randn(1, WIDTH)

    def step() -> None:
        optimizer.zero_grad()
        model(sample).square().mean().backward()
        optimizer.step()

    return step


def seconds_per_call(step: Step, calls: int) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        step()
    mean = torch.tensor((time.perf_counter() - began) / calls, dtype=torch.float64)
    dist.all_reduce(mean, dist.ReduceOp.MAX)
    return mean.item()


def turn(case: Case, group: dist.ProcessGroup, seconds: float) -> float:
    gc.collect()
    step = case(group)
    calls = max(FEWEST_CALLS, round(seconds / seconds_per_call(step, WARM_UP_CALLS)))
    # This call lines the ranks up.
    step()
    return seconds_per_call(step, calls)


def compare(name: str, case: Case, groups: list[dist.ProcessGroup], rounds: int, seconds: float) -> None:
    times = []
    for index in range(rounds):
        order = -1 if index % 2 else 1
        times.append([turn(case, group, seconds) for group in groups[::order]][::order])
    gloo, allfold = map(statistics.median, zip(*times, strict=True))
    ratios = [theirs / ours for theirs, ours in times]
    if dist.get_rank() == 0:
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{name:<24}{gloo * 1e6:>12.1f}{allfold * 1e6:>12.1f}{gloo / allfold:>8.2f}   {spread}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bytes", type=int, nargs="*", default=[1 << 10, 64 << 10, 1 << 20, 16 << 20])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.1, help="about how long a backend's turn lasts")
    parser.add_argument("--no-ddp", action="store_true")
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    groups = [cast(dist.ProcessGroup, dist.new_group(backend=backend)) for backend in BACKENDS]
    cases = {f"all_reduce {size} B": partial(all_reduce, size) for size in arguments.bytes}
    if dist.get_rank() == 0:
        print(f"{'':<24}{'gloo us':>12}{'allfold us':>12}{'ratio':>8}   in single rounds")
    for name, case in (cases | ({} if arguments.no_ddp else {"DDP step": ddp_step})).items():
        compare(name, case, groups, arguments.rounds, arguments.seconds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
