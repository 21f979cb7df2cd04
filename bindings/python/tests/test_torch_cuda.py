"""CUDA tensors. The ranks share one GPU, and the tests are skipped where there is none."""

import os

import pytest
import torch
import torch.distributed as dist
from ranks import run
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import all_gather_single, assert_same, backend_name, in_world, join, reduce_scatter_single

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
GPU = torch.device("cuda", 0)
LARGE = 1 << 22


def stall():
    """Keeps the current stream busy for about 0.2 s."""
    torch.cuda._sleep(400_000_000)


@in_world(2)
def test_every_call_gives_what_it_gives_on_the_cpu(rank):
    def exchange(a, b, _):
        for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, a, 1 - rank), dist.P2POp(dist.irecv, b, 1 - rank)]):
            work.wait()

    def sparse_sum(a, b, _):
        sparse = a.to_sparse()
        dist.all_reduce(sparse)
        b.copy_(sparse.to_dense())

    for call in [
        lambda a, b, whole: dist.all_reduce(a),
        lambda a, b, whole: dist.all_reduce(whole[::2], async_op=True).wait(),
        lambda a, b, whole: dist.group.WORLD.allreduce([a, b]).wait(),
        lambda a, b, whole: dist.group.WORLD.allreduce_coalesced([a, b]).wait(),
        lambda a, b, whole: dist.broadcast(a, 1),
        lambda a, b, whole: dist.reduce(a, 1),
        lambda a, b, whole: dist.all_gather([b, whole[:4]], a),
        lambda a, b, whole: all_gather_single(whole, a),
        lambda a, b, whole: reduce_scatter_single(a, whole),
        lambda a, b, whole: dist.gather(a, None if rank else list(whole.chunk(2)), 0),
        lambda a, b, whole: dist.scatter(a, None if rank else list(whole.chunk(2)), 0),
        lambda a, b, whole: dist.all_to_all_single(b, a),
        exchange,
        sparse_sum,
    ]:
        on_cpu = [torch.arange(count) + 10.0 * rank + index for index, count in enumerate((4, 4, 8))]
        on_gpu = [tensor.to(GPU) for tensor in on_cpu]
        call(*on_cpu)
        call(*on_gpu)
        assert_same([tensor.cpu() for tensor in on_gpu], on_cpu)


@pytest.mark.parametrize(
    "wait", [lambda work: work.wait(), lambda work: work.get_future().wait()], ids=["work", "future"]
)
@in_world(2)
def test_a_call_follows_earlier_kernels_and_precedes_later_ones(rank, wait):
    tensor, received = torch.zeros(LARGE, device=GPU), torch.zeros(LARGE, device=GPU)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        stall()
        tensor.fill_(rank + 1)
        summed = dist.all_reduce(tensor, async_op=True)
        stall()
        received.fill_(-1)
        arrived = dist.irecv(received, 1 - rank)
    dist.isend(torch.full((LARGE,), 7.0), 1 - rank).wait()
    with torch.cuda.stream(torch.cuda.Stream()):
        wait(summed), wait(arrived)
        assert (tensor == 3).all() and (received == 7).all()
    torch.cuda.synchronize()
    assert (received == 7).all()


@in_world(2)
def test_the_copies_use_pinned_memory(rank):
    tensor = torch.ones(LARGE, device=GPU)
    with torch.profiler.profile() as profile:
        dist.all_reduce(tensor)
    copies = {event.name for event in profile.events() if event.name.startswith("Memcpy")}
    assert copies == {"Memcpy DtoH (Device -> Pinned)", "Memcpy HtoD (Pinned -> Device)"}


@pytest.mark.parametrize("hook", [None, default_hooks.fp16_compress_hook])
@in_world(2, backend="gloo", replaces_gloo=True)
def test_ddp_gets_gloo_s_gradients(rank, hook):
    def gradients(group):
        torch.manual_seed(rank)
        layers = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4))).to(GPU)
        model = DistributedDataParallel(layers, process_group=group, bucket_cap_mb=1)
        if hook:
            model.register_comm_hook(group, hook)
        for _ in range(3):
            model(torch.randn(8, 512, device=GPU)).square().sum().backward()
        return [parameter.grad.clone() for parameter in model.parameters()]

    with torch.cuda.stream(torch.cuda.Stream()):
        assert_same(gradients(dist.group.WORLD), gradients(dist.new_group(backend="real_gloo")))


@pytest.mark.parametrize("device_id", [None, GPU])
def test_nccl_keeps_the_gpu_in_a_mixed_group(device_id):
    def body(_):
        join(backend="gloo", replaces_gloo=True)
        dist.destroy_process_group()
        os.environ["NCCL_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("cpu:gloo,cuda:nccl", device_id=device_id)
        for group in (dist.group.WORLD, dist.split_group(split_ranks=[[0]]) if device_id else dist.new_group()):
            assert (backend_name(group), backend_name(group, GPU)) == ("allfold", "nccl")
            for device in ("cpu", GPU):
                gathered = torch.zeros(2, device=device)
                all_gather_single(gathered, torch.ones(2, device=device), group)
                assert gathered.tolist() == [1, 1]
            assert group._get_backend(torch.device("cpu"))._get_sequence_number_for_group() == 1
            # NCCL can send to its own rank only in a coalesced batch.
            sent, received = torch.ones(2, device=GPU), torch.zeros(2, device=GPU)
            batch = [dist.P2POp(dist.isend, sent, 0, group), dist.P2POp(dist.irecv, received, 0, group)]
            for work in dist.batch_isend_irecv(batch):
                work.wait()
            assert received.tolist() == [1, 1]
            DistributedDataParallel(torch.nn.Linear(2, 1).to(GPU), process_group=group)(sent).backward()
            dist.barrier(group)
        dist.destroy_process_group()

    run(body, 1)
