"""What PyTorch's own suite does not try: every dtype, odd layouts, uneven lists and the newer calls."""

import tempfile

import allfold
import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.distributed import ReduceOp
from torch_ranks import all_gather_single, assert_same, checked_all_reduce, in_world, reduce_scatter_single, since

INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]


def reduced(values, dtype, op):
    tensor = torch.tensor(values).to(dtype)
    dist.all_reduce(tensor, op)
    return tensor.tolist()


@in_world(2)
def test_every_dtype_and_reduction(rank):
    values = [[1, 6], [3, 2]][rank]
    anywhere = {"SUM": [4, 8], "PRODUCT": [3, 12], "MIN": [1, 2], "MAX": [3, 6], "AVG": [2, 4]}
    bitwise = {"BAND": [1, 2], "BOR": [3, 6], "BXOR": [2, 4]}
    for dtype in INTEGERS + FLOATS:
        for name, expected in (anywhere | (bitwise if dtype in INTEGERS else {})).items():
            assert reduced(values, dtype, getattr(ReduceOp, name)) == expected, (dtype, name)
    assert reduced([True, rank == 0, False], torch.bool, ReduceOp.SUM) == [True, True, False]
    assert reduced([-rank * 3], torch.int32, ReduceOp.AVG) == [-1]
    assert reduced([rank + 2j], torch.complex128, ReduceOp.AVG) == [0.5 + 2j]
    for factor in (0.5, torch.tensor([0.5])):
        assert reduced(values, torch.float32, dist._make_nccl_premul_sum(factor)) == [2, 4]


@in_world(2)
def test_nonsense_is_refused_and_the_group_lives_on(rank):
    for reason, call in {
        "f32": lambda: dist.all_reduce(torch.ones(1), ReduceOp.BAND),
        "complex": lambda: dist.reduce(torch.ones(1, dtype=torch.cfloat), 0, ReduceOp.MAX),
        "not reduced": lambda: dist.all_reduce(torch.ones(1).to(torch.float8_e4m3fnuz)),
        "only be summed": lambda: dist.all_reduce(torch.ones(1).to_sparse(), ReduceOp.MAX),
        "does not divide": lambda: dist.all_to_all_single(torch.ones(3, 2), torch.ones(3, 2)),
        "do not cut up": lambda: dist.all_to_all_single(torch.ones(2), torch.ones(2), [3, -1], [1, 1]),
        "3 counts": lambda: dist.all_gather([torch.ones(1) for _ in range(3)], torch.ones(1)),
        "send was refused": lambda: dist.send(torch.ones(1), 1 - rank, tag=-1),
    }.items():
        with pytest.raises(allfold.RefusedError, match=reason):
            call()
        checked_all_reduce()


@in_world(1)
def test_a_refused_call_leaves_its_tensors_as_they_were(rank):
    group = dist.group.WORLD
    for call in (
        lambda one, other: group.allreduce([one, other], ReduceOp.PRODUCT),
        lambda one, other: group.gather([[one, other]], [one, other], dist.GatherOptions()),
        lambda one, other: group.gather([one, other], one, root=-1),
        lambda one, other: group.reduce_scatter(one.conj(), [other], ReduceOp.MAX),
    ):
        tensors = [torch.full((4,), 7 + 1j), torch.full((4,), 8 + 1j)]
        with pytest.raises(allfold.RefusedError):
            call(*tensors)
        assert [tensor.tolist() for tensor in tensors] == [[7 + 1j] * 4, [8 + 1j] * 4]


@in_world(2)
def test_a_dtype_that_cannot_be_reduced_can_be_moved(rank):
    tensor = torch.tensor([rank + 1.0]).to(torch.float8_e4m3fnuz)
    dist.broadcast(tensor, 1)
    assert tensor.item() == 2


@pytest.mark.parametrize(
    "cut",
    [lambda it: it[:, 1], lambda it: it.t(), lambda it: it[::2, 1:3], lambda it: it[1:3], lambda it: it[2, 2]],
    ids=["column", "transpose", "corner", "rows", "scalar"],
)
@in_world(2)
def test_a_view_gets_the_right_values_and_its_neighbours_keep_theirs(rank, cut):
    def of(owner):
        return torch.arange(16.0).view(4, 4) + 100 * owner

    def check(call, result):
        whole, expected = of(rank), of(rank)
        cut(expected).copy_(result)
        call(cut(whole))
        assert_same(whole, expected)

    def exchange(view):
        work = dist.isend(cut(of(rank)), 1 - rank)
        dist.recv(view, 1 - rank)
        work.wait()

    own, both = cut(of(rank)), [cut(of(0)), cut(of(1))]
    check(dist.all_reduce, sum(both))
    check(lambda view: dist.all_reduce(view, async_op=True).get_future().wait(), sum(both))
    check(lambda view: (dist.all_reduce(view, async_op=True), dist.barrier()), sum(both))
    check(lambda view: dist.broadcast(view, 1), both[1])
    check(lambda view: dist.reduce(view, 0), own if rank else sum(both))
    check(lambda view: dist.all_gather([torch.empty_like(own), view], own), both[1])
    check(lambda view: dist.scatter(view, both[::-1] if rank == 0 else None, 0), both[1 - rank])
    check(lambda view: dist.reduce_scatter(view, both), 2 * own)
    check(lambda view: dist.all_to_all([view, torch.empty_like(own)], [own, own]), both[0])
    check(exchange, both[1 - rank])


@in_world(2)
def test_unusual_tensors(rank):
    leaf = torch.ones(2, 3).t().requires_grad_()
    with torch.inference_mode():
        inferred = torch.ones(2, 3).t()
    for tensor in (leaf, inferred, torch.ones(3, 1).expand(3, 2)):
        dist.all_reduce(tensor)
        assert_same(tensor, torch.full((3, 2), 2.0))
    # Through a process group, PyTorch's dispatcher hands any backend a temporary copy of these.
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    for tensor in (torch.tensor([1j]).conj(), torch.tensor(1j).conj().imag):
        backend.allreduce([tensor if rank else -tensor], dist.AllreduceOptions()).wait()
        assert rank == 0 or tensor.item() == 0
    dist.all_reduce(torch.empty(0, 3))
    with pytest.raises(allfold.Error, match="expanded tensor"):
        all_gather_single(torch.zeros(1).expand(2), torch.tensor([float(rank)]))


@in_world(3)
def test_uneven_lists(rank):
    def block(length, value):
        return torch.full((length,), value * (1 + 1j))

    def room(sizes):
        return [block(length, -1) for length in sizes]

    sizes = [0, 7, 1000]
    blocks = [block(length, owner) for owner, length in enumerate(sizes)]
    for outputs in (room(sizes), list(block(sum(sizes), -1).split(sizes))):
        dist.all_gather(outputs, blocks[rank])
        assert_same(outputs, blocks)
    outputs = room(sizes) if rank == 1 else None
    dist.gather(blocks[rank], outputs, 1)
    assert_same(outputs, blocks if rank == 1 else None)
    own = block(sizes[rank], -1)
    dist.scatter(own, blocks if rank == 2 else None, 2)
    assert_same(own, blocks[rank])
    dist.reduce_scatter(own, blocks)
    assert_same(own, 3 * blocks[rank])
    outputs = room([sizes[rank]] * 3)
    dist.all_to_all(outputs, [block(length, rank) for length in sizes])
    assert_same(outputs, [block(sizes[rank], owner) for owner in range(3)])


@in_world(3)
def test_single_tensor_forms_in_place_and_coalesced(rank):
    whole = torch.full((3, 2), float(rank))
    all_gather_single(whole, whole[rank])
    assert whole.tolist() == [[0, 0], [1, 1], [2, 2]]
    reduce_scatter_single(whole[rank], whole)
    assert whole[rank].tolist() == [3 * rank] * 2

    dtypes = (torch.float32, torch.int16)
    wholes, parts = [torch.zeros(3, dtype=it) for it in dtypes], [torch.tensor([rank], dtype=it) for it in dtypes]
    for call, tensors, expected in [
        (lambda whole, part: all_gather_single(whole, part), wholes, [0, 1, 2]),
        (lambda whole, part: reduce_scatter_single(part, whole), parts, [3 * rank]),
        (lambda whole, part: dist.all_reduce(part), parts, [9]),
    ]:
        with dist._coalescing_manager():
            for pair in zip(wholes, parts, strict=True):
                call(*pair)
        assert [tensor.tolist() for tensor in tensors] == [expected] * 2


@since(2, 14)
@in_world(3)
def test_gather_into_one_tensor(rank):
    gathered = torch.zeros(3)
    dist.gather_single(torch.tensor([rank + 1.0]), gathered if rank == 1 else None, 1)
    assert gathered.tolist() == ([1, 2, 3] if rank == 1 else [0, 0, 0])


@in_world(2)
def test_a_coalesced_sum_of_mixed_dtypes_runs_whole_or_not_at_all(rank):
    first, doubles, last = torch.ones(2), torch.ones(2, dtype=torch.float64), torch.ones(3)
    with pytest.raises(allfold.RefusedError, match="not reduced"):
        dist.group.WORLD.allreduce_coalesced([first, doubles, torch.ones(1).to(torch.float8_e4m3fnuz)])
    dist.group.WORLD.allreduce_coalesced([first, doubles, last]).wait()
    assert [tensor.tolist() for tensor in (first, doubles, last)] == [[2] * 2, [2] * 2, [2] * 3]


@in_world(3)
def test_sparse_sums(rank):
    def dense(owner):
        tensor = torch.zeros(4, 2, dtype=torch.bfloat16)
        tensor[:owner] = owner
        return tensor

    tensor = dense(rank).to_sparse(1)
    [result] = dist.all_reduce(tensor, async_op=True).get_future().wait()
    assert_same([tensor.to_dense(), result.to_dense()], [dense(1) + dense(2)] * 2)
    with pytest.raises(allfold.MismatchError, match=r"\[4, 2\].*\[3, 2\]"):
        dist.all_reduce(dense(1)[: 3 if rank == 2 else 4].to_sparse(1))


@in_world(2)
def test_what_a_call_only_reads_may_be_read_only(rank):
    with tempfile.TemporaryFile() as file:
        np.arange(6, dtype=np.float32).tofile(file)
        mapped = torch.from_numpy(np.memmap(file, np.float32, "r", shape=(2, 3)))
    for source in (mapped, mapped.T):
        tensor = source if rank == 0 else torch.zeros(source.shape)
        dist.broadcast(tensor, 0)
        dist.reduce(tensor, 1)
        assert_same(tensor, (1 + rank) * source)


@pytest.mark.parametrize("layout", [torch.clone, torch.t], ids=["plain", "copied"])
@in_world(2)
def test_autograd_sees_no_write(rank, layout):
    weight = torch.ones(2, 2, requires_grad=True)
    saved = layout(torch.ones(2, 2))
    loss = (weight * saved).sum()
    dist.all_reduce(saved)
    dist.all_gather([torch.empty(2, 2), saved], saved)
    loss.backward()
    assert (weight.grad == 2).all()


@in_world(2)
def test_a_subclass_that_keeps_its_elements_elsewhere(rank):
    lazy = funcol.all_reduce(torch.ones(3), "sum", dist.group.WORLD)
    assert type(lazy) is not torch.Tensor
    dist.all_reduce(lazy)
    assert lazy.tolist() == [4] * 3


@pytest.mark.parametrize("async_ops", [False, True])
@in_world(2)
def test_coalescing_with_a_device(rank, async_ops):
    sums, received = [torch.ones(2), torch.ones(3)], torch.zeros(1)
    with dist._coalescing_manager(device=torch.device("cpu"), async_ops=async_ops) as manager:
        dist.irecv(received, 1 - rank)
        dist.isend(torch.ones(1), 1 - rank)
        for tensor in sums:
            dist.all_reduce(tensor)
    manager.wait()
    assert [tensor.tolist() for tensor in (*sums, received)] == [[2] * 2, [2] * 3, [1]]
