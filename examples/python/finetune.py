"""Fine-tunes distilgpt2 with DDP, and prints each step's loss. It needs `pip install transformers`.

    torchrun --nproc-per-node 2 finetune.py [--backend gloo] [--text FILE]

The backend's name is all that this script knows of allfold.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

TOKENS_PER_RANK = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", default="allfold")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--text", type=Path, help="what to learn (default: part of Python's own manual)")
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()

    dist.init_process_group(arguments.backend)
    rank, size = dist.get_rank(), dist.get_world_size()

    text = arguments.text.read_text(encoding="utf-8") if arguments.text else topics["compound"]
    tokens = torch.tensor(AutoTokenizer.from_pretrained(arguments.model)(text, verbose=False).input_ids)
    batches = len(tokens) // (size * TOKENS_PER_RANK)
    if not batches:
        parser.error(f"the text has {len(tokens)} tokens, and one step needs {size * TOKENS_PER_RANK}")
    shares = tokens[: batches * size * TOKENS_PER_RANK].view(batches, size, 1, TOKENS_PER_RANK)[:, rank]

    torch.manual_seed(rank)
    model = DistributedDataParallel(AutoModelForCausalLM.from_pretrained(arguments.model)).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    for step in range(arguments.steps):
        share = shares[step % batches]
        loss = model(input_ids=share, labels=share).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total)
        if rank == 0:
            print(f"step {step}: loss {total.item() / size:.6f}", flush=True)

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
