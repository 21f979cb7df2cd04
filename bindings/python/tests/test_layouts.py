"""Arrays that are not just their elements in order. NumPy's own indexing is the oracle."""

import ctypes
import mmap
import tempfile
import time

import allfold
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import torch
from ranks import LIMIT, on_ranks
from test_arrays import OnlyDLPack, join, read_only
from test_context import both_ways


def scattered(values, random):
    """An array equal to `values`, with a layout of chance, and the bytes that it lies in."""
    dtype = values.dtype.newbyteorder() if random.random() < 0.3 else values.dtype
    order, steps = random.permutation(values.ndim), random.choice([1, 1, 2, -1, -3], values.ndim)
    shape = [abs(step) * values.shape[axis] for axis, step in zip(order, steps, strict=True)]
    offset = int(random.random() < 0.3)
    memory = np.zeros(offset + int(np.prod(shape)) * dtype.itemsize, "u1")
    whole = np.ndarray(shape, dtype, memory, offset)
    view = whole[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    view[...] = values
    return view, memory


@both_ways
@on_ranks(2, join)
def test_elements_pair_up_by_index_whatever_each_rank_s_layout(context, way):
    calls, rank = way(context), context.rank
    common, own = np.random.default_rng(1), np.random.default_rng(2 + rank)
    for _ in range(150):
        shape = tuple(common.choice([1, 2, 3, 35], common.integers(4), p=[0.2, 0.3, 0.3, 0.2]))
        terms = common.integers(1, 50, (2, *shape)).astype(common.choice(["u1", "i2", "f4", "f8", "c8", "c16"]))
        data, memory = scattered(terms[rank, ...], own)
        out, _ = scattered(np.zeros_like(terms), own)
        calls.all_gather(data, out)
        np.testing.assert_array_equal(out, terms)
        calls.all_reduce(data)
        np.testing.assert_array_equal(data, terms[0] + terms[1])
        data[...] = 0
        assert not memory.any(), "the call wrote between the elements"


@both_ways
@on_ranks(2, join)
def test_every_call_takes_columns(context, way):
    calls, rank = way(context), context.rank

    def after(name, *arguments, outputs=0, **keywords):
        table = np.array([[rank + 1, -1, 7]] * 2)
        getattr(calls, name)(*table.T[: 1 + outputs], *arguments, **keywords)
        assert table[:, 2].tolist() == [7, 7]
        return table[:, outputs].tolist()

    assert after("broadcast", 1) == [2, 2]
    assert after("reduce", root=1) == [[1, 1], [3, 3]][rank]
    assert after("scan") == [[1, 1], [3, 3]][rank]
    assert after("all_to_all", outputs=1) == [1, 2]
    table = np.array([[rank, 10], [1, 20], [9, 9]])
    calls.all_reduce_many([table[:2, 0], table[:2, 1]])
    assert table.tolist() == [[1, 20], [2, 40], [9, 9]]
    calls.send(table[:2, 1], 1 - rank)
    assert calls.recv(table[:, 0], 1 - rank).count == 2
    assert table[:, 0].tolist() == [20, 40, 9]


@on_ranks(2, join)
def test_other_protocols_have_layouts_too(context):
    for wrap in (OnlyDLPack, memoryview, torch.from_numpy):
        values = np.arange(6.0).reshape(2, 3).copy("CF"[context.rank])
        context.all_reduce(wrap(values))
        assert values.tolist() == [[0, 2, 4], [6, 8, 10]]
    swapped = (ctypes.c_int32.__ctype_be__ * 2)(1, 256) if context.rank else (ctypes.c_int32 * 2)(255, 1)
    context.all_reduce(swapped)
    assert list(swapped) == [256, 257]


@both_ways
@on_ranks(2, join)
def test_a_dropped_request_s_staged_result_is_there_after_a_barrier(context, way):
    table = np.ones((3, 2))
    context.nonblocking.all_reduce(table[:, 0])
    way(context).barrier()
    assert table.tolist() == [[2, 1]] * 3


@on_ranks(2, join)
def test_a_data_frame_is_an_input(context):
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0], "c": [5.0, 6.0]})
    rows = [[1.0, 3.0, 5.0], [2.0, 4.0, 6.0]]
    for own in (frame.values, frame):
        total = np.empty((2, 3))
        context.all_reduce(own if context.rank else np.array(rows), out=total)
        assert (total / 2).tolist() == rows
    with pytest.raises(allfold.RefusedError, match="only a copy"):
        context.all_reduce(frame)


@on_ranks(2, join)
def test_a_read_only_array_serves_wherever_it_is_only_read(context):
    rank = context.rank
    for count in (2, 1 << 18):
        with tempfile.TemporaryFile() as file:
            file.write(np.ones(count).tobytes())
            file.flush()
            protected = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        data = np.full(count, 5.0) if rank else protected
        context.reduce(data, root=1)
        assert data[-1] == [1, 6][rank]
        context.scan(data, exclusive=True)
        assert data[-1] == 1
        data = np.zeros(count) if rank else protected
        context.broadcast(data)
        assert data.all()
    assert context.all_gather(read_only(np.arange(4)[::2])).tolist() == [0, 2, 0, 2]


@on_ranks(2, join)
def test_ml_dtypes_are_reduced(context):
    for dtype in (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2):
        values = np.array([1.5, 9, -2.0], dtype)
        context.all_reduce(values[::2])
        assert values[::2].astype(float).tolist() == [3, -4]
        assert context.all_gather(values).dtype == context.scatter(values[:2]).dtype == dtype
    with pytest.raises(allfold.RefusedError, match="moved, but not reduced"):
        context.all_reduce(np.ones(2, ml_dtypes.float8_e4m3))


@on_ranks(2, join)
def test_records_dates_and_text_are_moved_and_not_reduced(context):
    record = np.dtype([("id", "u2"), ("at", "M8[s]"), ("place", "f4", 2), ("name", "U3"), ("z", "c8")])
    for values in (
        np.array([(1, 86400, (2, 3), "é", 1j), (4, 5, (6, 7), "abc", 2)], record),
        np.array(["2024-02-29", "NaT"], "M8[D]"),
        np.array([3, 4], "m8[ms]"),
        np.array(["one", "δύο"]),
        np.array([b"x", b"yz"]),
    ):
        own = values.astype(values.dtype.newbyteorder()) if context.rank else values
        gathered = context.all_gather(own)
        assert (gathered.dtype, gathered.tobytes()) == (values.dtype, 2 * values.tobytes())
        copy = np.zeros_like(own) if context.rank else own
        context.broadcast(copy)
        assert copy.tobytes() == own.tobytes()
        assert context.scatter(values).tobytes() == values[context.rank :][:1].tobytes()
        with pytest.raises(allfold.RefusedError, match="moved, but not reduced"):
            context.all_reduce(own)


@on_ranks(2, join)
def test_memory_that_does_not_hold_the_values_is_right_or_refused(context):
    negative, conjugate = torch.tensor([1 + 2j]).conj().imag, torch.tensor([1 + 2j]).conj()
    assert context.all_gather(negative).tolist() == [-2, -2]
    assert context.all_gather(conjugate).tolist() == [1 - 2j] * 2
    assert context.scatter(torch.cat([conjugate] * 2).conj().conj()).tolist() == [1 - 2j]
    masked = np.ma.array([1.0, 2.0], mask=[True, False])
    for array in (negative, conjugate, masked, torch.eye(2).to_sparse(), torch.ones(2, device="meta")):
        with pytest.raises(allfold.RefusedError):
            context.all_reduce(array)
    with pytest.raises(allfold.Error, match="does not store"):
        context.all_gather(torch.tensor([context.rank]), torch.zeros(1, dtype=torch.int64).expand(2))


def test_a_contiguous_array_is_not_copied():
    with allfold.Context.from_env(rank=0, size=1) as context:
        for array in (np.zeros((2, 2)), np.zeros(4, "M8[s]"), np.zeros(4, ml_dtypes.bfloat16), torch.zeros(4)):
            # A staged message would reach the array only in `wait`.
            receiving = context.nonblocking.recv(array, 0)
            context.send(b"\1" * 8, 0, synchronous=True)
            assert allfold._native.packed(array)[:8] == b"\1" * 8
            receiving.wait()


@both_ways
@on_ranks(2, join)
def test_a_view_of_some_fields_leaves_the_others_alone(context, way):
    calls, rank = way(context), context.rank
    table = np.zeros((40, 3), [("id", "i8"), ("w", ">f8"), ("flag", "u1"), ("pair", "i2", 2)])
    for view in (table[["w", "pair"]], table.T[::2][["w", "pair"]], table[:1, 0][["w", "pair"]]):
        table[...] = rank, 0, rank, (0, 0)
        view[...] = rank + 0.5, (rank + 3, 4)
        calls.broadcast(view)
        assert (view["w"] == 0.5).all() and (view["pair"] == (3, 4)).all()
        assert (table["id"] == rank).all() and (table["flag"] == rank).all()
        assert np.count_nonzero(table["w"]) == view.size


@on_ranks(2, join)
def test_a_date_or_time_alone_is_one_element(context):
    for scalar in (np.timedelta64(200, "s"), np.datetime64("2024-02-29")):
        assert context.all_gather(scalar, counts=[1, 1]).tolist() == [scalar.item()] * 2
        with pytest.raises(allfold.RefusedError, match="moved, but not reduced"):
            context.all_reduce(scalar, out=np.zeros(1, scalar.dtype))


@on_ranks(2, join)
def test_a_masked_array_s_data_can_be_moved(context):
    masked = np.ma.masked_all(2) if context.rank else np.ma.array([1.0, 2.0], mask=[True, False])
    context.broadcast(masked)
    context.broadcast(masked.mask)
    assert (masked.tolist(), masked.data[0]) == ([None, 2], 1)


@on_ranks(2, join)
def test_a_staged_result_arrives_though_nobody_waits(context):
    table, deadline = np.ones((3, 2)), time.monotonic() + LIMIT
    context.nonblocking.all_reduce(table[:, 0])
    while table.tolist() != [[2, 1]] * 3:
        assert time.monotonic() < deadline
        time.sleep(0.001)
