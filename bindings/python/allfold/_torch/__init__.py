"""The `torch.distributed` backend. Importing it starts no thread, so a process may fork afterwards."""

import torch.distributed as dist

from allfold._torch.backend import NAME, Backend


def register() -> None:
    """PyTorch calls this, through an entry point, when it first meets the backend's name."""
    dist.Backend.register_backend(NAME, Backend.create, extended_api=True, devices=["cpu"])
