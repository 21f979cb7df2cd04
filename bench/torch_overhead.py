"""Times a 1 KiB `dist.all_reduce` on allfold, and on backends written in Python that move no data.

    torchrun --nproc-per-node 2 bench/torch_overhead.py

It needs PyTorch 2.14 or later. The backends take turns, and a figure is the median of rank 0's rounds.
"""

import statistics
import time
from typing import Any, cast

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend

ROUNDS, CALLS = 101, 500


class Finished(dist.Work):
    """The least that lets PyTorch's flight recorder show a call as finished."""

    outcome: torch.futures.Future[int] = torch.futures.Future()
    outcome.set_result(0)

    def wait(self, timeout: object = None) -> bool:
        return True

    def get_future_result(self) -> Any:
        return self.outcome


class Idle(Backend):
    options = cast(Any, None)

    def __init__(self, work: dist.Work | None) -> None:
        super().__init__(dist.get_rank(), dist.get_world_size())
        self._work = work

    def getBackendName(self) -> str:
        return "idle"

    def allreduce(self, tensors: object, options: object) -> dist.Work | None:
        return self._work


def seconds_per_call(group: dist.ProcessGroup) -> float:
    tensor = torch.zeros(256)
    dist.barrier()
    began = time.perf_counter()
    for _ in range(CALLS):
        dist.all_reduce(tensor, group=group)
    return (time.perf_counter() - began) / CALLS


def main() -> None:
    dist.init_process_group("allfold")
    idle = {"idle_returning_work": Idle(Finished()), "idle_returning_none": Idle(None)}
    for name, backend in idle.items():
        dist.Backend.register_backend(name, lambda *_, made=backend: made, devices=["cpu"])
    groups = {name: cast(dist.ProcessGroup, dist.new_group(backend=name)) for name in ("allfold", *idle)}
    rounds = [{name: seconds_per_call(group) for name, group in groups.items()} for _ in range(ROUNDS)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in groups}
    if dist.get_rank() == 0:
        for name, seconds in medians.items():
            print(f"{name:<22}{seconds * 1e6:>7.2f} us   allfold takes {medians['allfold'] / seconds:.2f} times that")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
