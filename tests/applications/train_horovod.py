"""Trains a small network with Horovod, and prints its MPI library, weights and other collectives' results as JSON."""

import ctypes
import json

import horovod.torch as hvd
import torch

hvd.init()
torch.manual_seed(hvd.rank())
model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.05), model.named_parameters())
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
losses = []
for _ in range(20):
    x = torch.randn(32, 16)
    optimizer.zero_grad()
    loss = (model(x) - x[:, :1]).square().mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

own = torch.arange(12.0) + hvd.rank()
others = [
    hvd.allreduce(own.half(), op=hvd.Sum),
    hvd.allgather(own[: hvd.rank() + 1]),
    hvd.alltoall(own),
    hvd.reducescatter(own, op=hvd.Sum),
]
weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
ranks = hvd.allgather_object({"weights": weights, "losses": losses, "others": [each.tolist() for each in others]})

version = ctypes.create_string_buffer(8192)
ctypes.CDLL("libmpi.so.12").MPI_Get_library_version(version, ctypes.byref(ctypes.c_int()))
if hvd.rank() == 0:
    print(json.dumps({"library": version.value.decode().split()[0], "ranks": ranks}))
