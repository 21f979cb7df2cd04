"""How reductions round: the choice of precision, and 8-bit floats beside PyTorch's."""

import os

import allfold
import pytest
import torch
import torch.distributed as dist
import torch_ranks
from ranks import on_ranks, run
from torch_ranks import assert_same, in_world

SIZE = 4
each_fp8 = pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)


def values_of(rank, dtype, count=1 << 17):
    return torch.randn(count, generator=torch.Generator().manual_seed(rank)).to(dtype)


def serial_sum(dtype, accumulator):
    return sum(values_of(rank, dtype).to(accumulator) for rank in range(SIZE)).to(dtype)


def summed(all_reduce, rank, dtype, count=None):
    tensor = values_of(rank, dtype)[:count]
    all_reduce(tensor)
    return tensor


@on_ranks(SIZE, lambda _: allfold.Context.from_env(timeout=60, precision=" Reproducible"))
def test_a_context_has_a_precision_and_a_handle_may_have_another(context):
    fast, expected = context.with_precision("FAST"), serial_sum(torch.bfloat16, torch.float32)
    assert (context.precision, fast.precision, fast.split(0).precision) == ("reproducible", "fast", "fast")
    assert not torch.equal(summed(fast.all_reduce, context.rank, torch.bfloat16), expected)
    again = fast.with_precision("reproducible")
    for all_reduce in (context.all_reduce, lambda tensor: again.nonblocking.all_reduce(tensor).wait()):
        assert_same(summed(all_reduce, context.rank, torch.bfloat16), expected)
    with pytest.raises(allfold.SettingError, match=r"exact.*fast, reproducible, bf16-wire"):
        context.with_precision("exact")
    # A failure of the world itself could overtake a slow rank's previous call.
    spare = context.split(0)
    with pytest.raises(allfold.MismatchError, match="reproducible"):
        (spare.with_precision("fast") if context.rank == 2 else spare).all_reduce(torch.ones(1))


@pytest.mark.parametrize("world", ["allfold", "gloo"])
def test_one_variable_makes_pytorch_s_sums_reproducible(world):
    def body(rank):
        os.environ["ALLFOLD_PRECISION"] = "reproducible"
        torch_ranks.join(backend=world)
        group = dist.new_group(backend="allfold")
        for dtype, accumulator in [
            (torch.float8_e4m3fn, torch.float32),
            (torch.bfloat16, torch.float32),
            (torch.float32, torch.float64),
        ]:
            expected = serial_sum(dtype, accumulator)
            for count in (100, None):
                assert_same(
                    summed(lambda it: dist.all_reduce(it, group=group), rank.id, dtype, count), expected[:count]
                )
            block = torch.empty_like(expected.chunk(SIZE)[rank.id])
            dist.reduce_scatter_single(block, values_of(rank.id, dtype), group=group)
            assert_same(block, expected.chunk(SIZE)[rank.id])

    run(body, SIZE)


def test_one_variable_sends_pytorch_s_sums_as_bf16():
    def body(rank):
        os.environ.update(ALLFOLD_PRECISION="bf16-wire", ALLFOLD_TRANSPORT="tcp")
        torch_ranks.join()
        return summed(dist.all_reduce, rank.id, torch.float32).numpy()

    first, *others = map(torch.from_numpy, run(body, SIZE))
    assert_same(others, [first] * (SIZE - 1))
    magnitudes = sum(values_of(rank, torch.float32).abs() for rank in range(SIZE))
    error = ((first - serial_sum(torch.float32, torch.float64)).abs() / magnitudes).max()
    assert 2**-12 < error <= SIZE * 2**-8


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_one_variable_sends_pytorch_s_sums_as_int8(dtype):
    def body(rank):
        os.environ.update(ALLFOLD_PRECISION="int8-wire", ALLFOLD_TRANSPORT="tcp")
        torch_ranks.join()
        return summed(dist.all_reduce, rank.id, dtype).double().numpy()

    first, *others = map(torch.from_numpy, run(body, SIZE))
    assert_same(others, [first] * (SIZE - 1))
    terms = [values_of(rank, dtype).double() for rank in range(SIZE)]
    exact = sum(terms)
    steps = sum(it.abs().max() for it in [*terms, exact]) / 127
    excess = (first - exact).abs() - exact.abs() * torch.finfo(dtype).eps / 2
    assert steps / 20 < excess.max() <= steps / 2


def test_pytorch_hears_of_a_misspelt_precision():
    def body(_):
        os.environ["ALLFOLD_PRECISION"] = "exact"
        with pytest.raises(allfold.SettingError, match='ALLFOLD_PRECISION="exact"'):
            torch_ranks.join()

    run(body, 1)


def every_value(dtype):
    return torch.arange(256, dtype=torch.uint8).view(dtype)


def assert_rounded_as_pytorch_would(actual, unrounded):
    """Past the largest value, where we saturate and PyTorch need not, the result must be that value."""
    largest, is_number = torch.finfo(actual.dtype).max, ~unrounded.isnan()
    expected = unrounded.clamp(-largest, largest).to(actual.dtype)
    assert_same(actual.view(torch.uint8)[is_number], expected.view(torch.uint8)[is_number])
    assert_same(actual.float().isnan(), ~is_number)


@each_fp8
@in_world(2)
def test_fp8_conversions_are_pytorch_s(rank, dtype):
    # Times the powers of two, these give every value, every tie, and the f32 on each side of those.
    steps = torch.arange(1, 65) / 32
    for factor in torch.cat([steps, steps.nextafter(steps + 1), steps.nextafter(steps - 1)]):
        # Adding -0 changes nothing, not even a zero's sign.
        tensor = torch.full((256,), -0.0).to(dtype) if rank else every_value(dtype)
        dist.all_reduce(tensor, dist.ReduceOp.PREMUL_SUM(factor.item()))
        assert_rounded_as_pytorch_would(tensor, every_value(dtype).float() * factor)


@each_fp8
@in_world(2)
def test_every_pair_of_fp8_values(rank, dtype):
    operands = torch.cartesian_prod(*[every_value(torch.uint8)] * 2).t().contiguous().view(dtype)
    left, right = operands.float()
    for op, unrounded in {"SUM": left + right, "PRODUCT": left * right, "AVG": (left + right) / 2}.items():
        tensor = operands[rank].clone()
        dist.all_reduce(tensor, getattr(dist.ReduceOp, op))
        assert_rounded_as_pytorch_would(tensor, unrounded)
