"""Which arrays a context takes, and what it says of the others."""

import array
import ctypes

import allfold
import numpy as np
import pytest
import torch
from ranks import on_ranks


def join(_):
    return allfold.Context.from_env(timeout=60)


class OnlyDLPack:
    def __init__(self, inner):
        self.__dlpack__ = inner.__dlpack__


class OnlyOldDLPack:
    def __init__(self, inner):
        self.__dlpack__ = lambda: inner.__dlpack__()


@on_ranks(2, join)
def test_every_numpy_dtype_is_summed_through_each_protocol(context):
    for code in "bhilqBHILQefdFD":
        for wrap in (lambda it: it, memoryview, OnlyDLPack, OnlyOldDLPack):
            unit = np.array(1 + 2j if code in "FD" else 1).astype(code)
            values = np.arange(6).reshape(2, 3).astype(code) * unit + context.rank
            context.all_reduce(wrap(values))
            np.testing.assert_array_equal(values, 2 * np.arange(6).reshape(2, 3) * unit + 1)
    flags = np.array([True, False, context.rank == 1])
    context.all_reduce(flags, "max")
    assert flags.tolist() == [True, False, True]


@on_ranks(2, join)
def test_dtypes_that_numpy_lacks_come_by_dlpack_or_a_view(context):
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2):
        direct, viewed = (torch.tensor([1.5, -2.0]).to(dtype) for _ in range(2))
        context.all_reduce(direct)
        context.all_reduce(allfold.View(viewed.view(torch.uint8).numpy(), str(dtype)))
        assert direct.float().tolist() == viewed.float().tolist() == [3.0, -4.0]
    with pytest.raises(ValueError, match="3 bytes are not a whole number of bf16"):
        allfold.View(bytearray(3), "bf16")


@on_ranks(2, join)
def test_the_standard_library_s_arrays_scalars_and_empty_arrays(context):
    for values in (bytearray([1, 2]), array.array("d", [1, 2]), (ctypes.c_int16 * 2)(1, 2)):
        context.all_reduce(values)
        assert list(values) == [2, 4]
    scalar = np.array(2.5)
    context.all_reduce(scalar)
    context.all_reduce(OnlyDLPack(scalar))
    assert scalar == 10
    context.all_reduce(np.zeros((3, 0)))
    context.all_reduce(OnlyDLPack(np.zeros((0, 4))[:, ::2]))


def read_only(values):
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: read_only(np.zeros(4)), "read-only"),
        (lambda: OnlyDLPack(read_only(np.zeros(4))), "read-only"),
        (lambda: b"1234", "read-only"),
        (lambda: np.array([None]), "not numbers"),
        (lambda: memoryview(np.array([None])), "not numbers"),
        (lambda: np.zeros(1, [("Ox", "f4"), ("held", "O")]), "not numbers"),
        (lambda: [1.0, 2.0], "not list"),
    ],
)
def test_an_array_that_cannot_be_written_in_place_is_refused(make, reason):
    with allfold.Context.from_env(rank=0, size=1) as context, pytest.raises(allfold.RefusedError, match=reason):
        context.all_reduce(make())


@on_ranks(2, join)
def test_a_read_only_array_is_a_good_input(context):
    out = np.zeros(2)
    context.all_reduce(read_only(np.array([1.0, 2.0])), out=out)
    assert out.tolist() == [2, 4]


@on_ranks(2, join)
def test_inputs_may_overlap_outputs(context):
    rank, half = context.rank, 1 << 18
    data = np.repeat([10 * rank, 10 * rank + 1], half)
    context.all_to_all(data, data)
    np.testing.assert_array_equal(data, np.repeat([rank, 10 + rank], half))
    for block in (rank, 1 - rank):
        data = np.full((2, half), rank)
        context.all_gather(data[block], data)
        np.testing.assert_array_equal(data.ravel(), np.repeat([0, 1], half))
    with pytest.raises(allfold.RefusedError, match="arrays 0 and 1 share memory"):
        context.all_reduce_many([data, data[1]])


@on_ranks(2, join)
def test_complex_numbers_count_as_one_element_and_have_no_maximum(context):
    out = np.zeros(3, complex)
    context.all_gather(np.full(context.rank + 1, context.rank + 1j), out, counts=[1, 2])
    assert out.tolist() == [1j, 1 + 1j, 1 + 1j]
    for op in ("max", "prod"):
        with pytest.raises(allfold.RefusedError, match="complex numbers can only be summed"):
            context.all_reduce(out, op)


def test_an_array_is_held_while_its_call_runs_and_no_longer():
    with allfold.Context.from_env(rank=0, size=1) as context:
        data = bytearray(2)
        request = context.nonblocking.recv(data)
        with pytest.raises(BufferError):
            data.clear()
        context.send(b"hi", 0)
        request.wait()
        data.extend(b"!")
        assert data == b"hi!"
