"""DDP training that loses a rank to `kill -9`, and goes on with the others. It needs PyTorch 2.10 or later.

    allfold run -n 3 --grace none -- python survive.py [--victim RANK]

torchrun would stop the whole job when a rank dies. `allfold run --grace none` lets the others carry on.
"""

import argparse
import os
import signal
import time

import allfold
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS, FATAL_STEP = 20, 10


def lost_ranks() -> tuple[int, ...]:
    """An error from `backward` has only a message. Any further call in a failed group says who was lost."""
    try:
        dist.barrier()
    except allfold.PeerLostError as error:
        return error.ranks
    return ()


def exclude(lost: tuple[int, ...]) -> None:
    try:
        dist.shrink_group(list(lost), shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
    except allfold.PeerLostError as error:  # More ranks have died meanwhile.
        exclude(error.ranks)


def agree_on_progress(step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Some survivors may have finished a step that failed on the others, so all take the first one's state."""
    state = [(step, model.state_dict(), optimizer.state_dict())]
    dist.broadcast_object_list(state, src=0)
    step, weights, moments = state[0]
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)
    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--victim", type=int, default=0, help="the rank that is killed")
    victim = parser.parse_args().victim

    dist.init_process_group("allfold")
    first_rank = dist.get_rank()
    torch.manual_seed(first_rank)
    model = nn.Sequential(nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.5)
    parallel = DistributedDataParallel(model)

    step, last_step_ended = 0, time.monotonic()
    while step < STEPS:
        if step == FATAL_STEP and first_rank == victim:
            os.kill(os.getpid(), signal.SIGKILL)
        inputs = torch.randn(64, 16)
        optimizer.zero_grad()
        try:
            loss = nn.functional.mse_loss(parallel(inputs), inputs.sum(1, keepdim=True))
            loss.backward()
        except RuntimeError:
            if not (lost := lost_ranks()):
                raise
            exclude(lost)
            step = agree_on_progress(step, model, optimizer)
            parallel._remove_autograd_hooks()
            parallel = DistributedDataParallel(model)
            continue
        optimizer.step()
        step, began, last_step_ended = step + 1, last_step_ended, time.monotonic()
        if dist.get_rank() == 0:
            seconds = last_step_ended - began
            print(f"step {step}: {dist.get_world_size()} ranks, loss {loss.item():.3f}, {seconds:.3f} s", flush=True)

    print(f"rank {first_rank} ends with weights that sum to {sum(it.sum().item() for it in model.parameters())!r}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
