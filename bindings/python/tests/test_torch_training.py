"""Each kind of parallelism ends with the weights that one process gets."""

import pytest
import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import VERSION, checked_all_reduce, in_world, since

BATCH = 8


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 3)).double()


def train(model, step):
    """`step(inputs, targets)` leaves the gradients of a batch in the model."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
    data = torch.Generator().manual_seed(1)
    for _ in range(3):
        optimizer.zero_grad()
        step(*(torch.randn(BATCH, width, generator=data, dtype=torch.float64) for width in (6, 3)))
        optimizer.step()
    return [it.full_tensor() if isinstance(it, DTensor) else it for it in model.parameters()]


def train_on_share(model, share=0, shares=1):
    def step(inputs, targets):
        mse_loss(model(inputs.chunk(shares)[share]), targets.chunk(shares)[share]).backward()

    return train(model, step)


def assert_as_one_process(weights, which=slice(None)):
    torch.testing.assert_close(weights, train_on_share(new_model())[which], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("hook", [None, default_hooks.allreduce_hook])
@in_world(2)
def test_ddp(rank, hook):
    model = DistributedDataParallel(new_model(), bucket_cap_mb=1e-4)
    if hook:
        model.register_comm_hook(dist.group.WORLD, hook)
    assert_as_one_process(train_on_share(model, rank, 2))


@in_world(2)
def test_ddp_with_a_built_in_hook(rank):
    model = DistributedDataParallel(new_model())
    model._register_builtin_comm_hook(dist.BuiltinCommHookType.ALLREDUCE)
    assert_as_one_process(train_on_share(model, rank, 2))


@in_world(2)
def test_compiled_ddp_compiles_none_of_our_python(rank):
    @torch.compiler.disable(recursive=False)
    def direct_calls():
        checked_all_reduce()
        dist.irecv(torch.empty(1), rank).get_future()
        dist.isend(torch.ones(1), rank).wait()

    @torch.compiler.disable(recursive=False)
    def start(inputs):
        return dist.group.WORLD.broadcast(inputs, 0)

    def forward(inputs):
        work = start(inputs)
        work.wait()
        direct_calls()
        return model(inputs * work.is_success())

    frames, files = torch._dynamo.convert_frame, []
    compile_frame = frames._compile
    frames._compile = lambda code, *given, **named: (
        files.append(code.co_filename) or compile_frame(code, *given, **named)
    )
    model = DistributedDataParallel(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)))
    for batch in (4, 4, 5):
        torch.compile(forward, backend="eager")(torch.randn(batch, 8)).square().mean().backward()
    assert files and not [file for file in files if "/allfold/_" in file]


@in_world(2)
def test_a_collective_compiles_into_the_graph(rank):
    @torch.compile(backend="aot_eager", fullgraph=True)
    def doubled_sum(tensor, group):
        tensor = 2 * tensor
        dist.all_reduce(tensor, group=group)
        return tensor

    assert doubled_sum(torch.ones(2), dist.group.WORLD).tolist() == [4, 4]


@pytest.mark.parametrize(
    "shape",
    [pytest.param((4,), id="sharded", marks=since(2, 7)), pytest.param((2, 2), id="hybrid", marks=since(2, 8))],
)
@in_world(4)
def test_fsdp2(rank, shape):
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard")[-len(shape) :])
    model = new_model()
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    assert_as_one_process(train_on_share(model, rank, 4))


@in_world(2)
def test_dtensor(rank):
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    assert_as_one_process(train_on_share(parallelize_module(new_model(), init_device_mesh("cpu", (2,)), plan)))


@in_world(2)
def test_pipelining(rank):
    def loss(outputs, targets):
        # PyTorch 2.6 adds up the microbatches' gradients, and later versions average them.
        return mse_loss(outputs, targets) / (4 if VERSION < (2, 7) else 1)

    layers = slice(2 * rank, 2 * rank + 2)
    part = new_model()[layers]
    schedule = Schedule1F1B(PipelineStage(part, rank, 2, torch.device("cpu")), n_microbatches=4, loss_fn=loss)
    weights = train(part, lambda inputs, targets: schedule.step(target=targets) if rank else schedule.step(inputs))
    assert_as_one_process(weights, layers)
