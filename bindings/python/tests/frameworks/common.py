"""A small model and its data, for programs that know nothing of allfold."""

import hashlib
import json
import os
from pathlib import Path

import torch

STEPS, BATCH = 6, 4


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 128}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, num_attention_heads=4, **sizes))


def sentences():
    tokens = torch.randint(128, (2 * BATCH * STEPS, 16), generator=torch.Generator().manual_seed(1))
    return [{"input_ids": row, "labels": row} for row in tokens]


def report(numbers, tensors):
    """Writes this rank's results with every digit, and whether Gloo's threads are running."""
    digest = hashlib.sha256(b"".join(tensor.detach().numpy().tobytes() for tensor in tensors)).hexdigest()
    threads = "".join(path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
    found = {"numbers": [float(number) for number in numbers], "digest": digest, "runs_gloo": "gloo" in threads}
    Path(f"rank{os.environ['RANK']}.json").write_text(json.dumps(found))
