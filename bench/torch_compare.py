"""Times `dist.all_reduce`, a DDP step and a decode step on allfold and on Gloo, taking turns in the same processes.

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
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

BACKENDS = ("real_gloo", "allfold")
WIDTH, LAYERS = 2048, 6  # 25.2 million parameters
DECODER_WIDTH, DECODER_LAYERS, HEAD_WIDTH, CACHED_TOKENS = 768, 12, 64, 128  # the sizes of GPT-2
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


def decode_step(group: dist.ProcessGroup) -> Step:
    """One token through a transformer whose heads and hidden units are divided among the ranks."""
    width, share = DECODER_WIDTH, DECODER_WIDTH // HEAD_WIDTH // group.size() * HEAD_WIDTH
    shapes = [(width, 3 * share), (share, width), (width, 4 * share), (4 * share, width)]
    layers = [[nn.Linear(*shape) for shape in shapes] for _ in range(DECODER_LAYERS)]
    caches = torch.randn(DECODER_LAYERS, 2, 1, share // HEAD_WIDTH, CACHED_TOKENS, HEAD_WIDTH)
    token = torch.randn(1, width)

    def summed(partial_sum: torch.Tensor) -> torch.Tensor:
        dist.all_reduce(partial_sum, group=group)
        return partial_sum

    @torch.inference_mode()
    def step() -> None:
        state = token
        for (attend, project, expand, contract), cache in zip(layers, caches, strict=True):
            query, key, value = attend(functional.layer_norm(state, [width])).view(3, 1, -1, HEAD_WIDTH)
            cache[0, :, :, -1], cache[1, :, :, -1] = key, value
            attended = functional.scaled_dot_product_attention(query[:, :, None], cache[0], cache[1])
            state = state + summed(project(attended.flatten(1)))
            state = state + summed(contract(functional.gelu(expand(functional.layer_norm(state, [width])))))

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
    parser.add_argument("--no-decode", action="store_true")
    arguments = parser.parse_args()

    dist.init_process_group("real_gloo")
    groups = [cast(dist.ProcessGroup, dist.new_group(backend=backend)) for backend in BACKENDS]
    cases = {f"all_reduce {size} B": partial(all_reduce, size) for size in arguments.bytes}
    if dist.get_rank() == 0:
        print(f"{'':<24}{'gloo us':>12}{'allfold us':>12}{'ratio':>8}   in single rounds")
    steps: dict[str, Case] = {} if arguments.no_ddp else {"DDP step": ddp_step}
    steps |= {} if arguments.no_decode else {"decode step": decode_step}
    for name, case in (cases | steps).items():
        compare(name, case, groups, arguments.rounds, arguments.seconds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
