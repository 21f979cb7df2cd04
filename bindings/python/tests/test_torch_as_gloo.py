"""With ALLFOLD_REPLACE_GLOO, a program that asks for Gloo gets allfold, which answers as Gloo does."""

import gc
import os
import re
import subprocess
import sys
import time
from datetime import timedelta

import allfold
import pytest
import torch
import torch.distributed as dist
from ranks import run
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import CPU, VERSION, backend_name, checked_all_reduce, in_world, join, replace_gloo, set_timeout, since

CUDA = torch.device("cuda")
as_gloo = in_world(2, backend="gloo", replaces_gloo=True)

REPORT = """
import sys, torch, torch.distributed as dist
print("allfold" in sys.modules)
dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
print(dist.group.WORLD._get_backend(torch.device("cpu")).name(), dist.group.WORLD.name(), "allfold" in sys.modules)
"""


def report(program=REPORT, **variables):
    variables |= {"GLOO_SOCKET_IFNAME": "lo", "ALLFOLD_LOG": "info"}
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)


def test_without_the_variable_nothing_changes():
    printed = re.sub(r"\[Gloo\].*", "", report().stdout)  # Some versions of Gloo announce themselves.
    assert printed.split() == ["False", "gloo", "gloo" if VERSION >= (2, 7) else "undefined", "False"]


def test_with_the_variable_the_log_says_that_it_took_effect():
    ended = report(ALLFOLD_REPLACE_GLOO=" Yes ")
    assert ended.stdout.split() == ["True", "allfold", "gloo", "True"]
    assert 'allfold runs a "gloo" group' in ended.stderr


RECEIVE_A_TENSOR = """
import allfold
assert allfold.Context.from_env().broadcast_object().sum() == 1 << 20
"""


def test_pytorch_may_first_be_imported_to_unpickle_a_tensor():
    def body(rank):
        if rank.id == 1:
            ended = report(RECEIVE_A_TENSOR + REPORT, ALLFOLD_REPLACE_GLOO="1")
            assert ended.stdout.split() == ["True", "allfold", "gloo", "True"], ended.stderr
        else:
            with allfold.Context.from_env(timeout=60) as context:
                context.broadcast_object(torch.ones(1 << 20))

    run(body, 2)


def test_a_wrong_value_fails_the_first_group_and_not_the_import():
    def body(_):
        replace_gloo("maybe")
        with pytest.raises(allfold.SettingError, match='ALLFOLD_REPLACE_GLOO="maybe".*expected on'):
            join(backend="gloo")

    run(body, 1)


def test_an_old_pytorch_is_named():
    ended = report("import torch; torch.__version__ = '2.5.1+cpu'\n" + REPORT.replace("cpu:gloo", "allfold"))
    assert "allfold needs PyTorch 2.6 or later, and this is 2.5.1+cpu" in ended.stderr


@pytest.mark.parametrize("world", ["gloo", "GLOO", "cpu:gloo", "cpu:gloo,cuda:real_gloo", None])
def test_every_way_to_ask_for_gloo(world):
    if world is None and torch._C._get_accelerator().type != "cpu" and (VERSION < (2, 16) or torch.cuda.is_available()):
        pytest.skip("the default backend of this build is not Gloo")

    def body(_):
        join(backend=world, replaces_gloo=True)
        for group in (None, dist.new_group(), dist.new_group(backend="gloo", timeout=timedelta(days=10_000))):
            assert backend_name(group) == "allfold"
            assert isinstance((group or dist.group.WORLD)._get_backend(CPU), dist.ProcessGroupGloo)
            checked_all_reduce(group=group)
        assert dist.get_backend(group) == group.name() == "gloo"
        dist.monitored_barrier(group)
        real = dist.new_group(backend="real_gloo")
        assert backend_name(real) == "gloo"
        checked_all_reduce(group=real)

    run(body, 2)


@pytest.mark.parametrize("world", ["cpu:real_gloo,cuda:gloo", "cuda:gloo,cpu:real_gloo"])
def test_a_mixed_group_keeps_the_other_device_s_backend(world):
    def body(_):
        join(backend=world, replaces_gloo=True)
        assert (backend_name(), backend_name(device=CUDA)) == ("gloo", "allfold")
        checked_all_reduce()
        assert dist.group.WORLD._get_backend(CUDA)._get_sequence_number_for_group() == 0

    run(body, 2)


@pytest.mark.parametrize("world", ["cpu:gloo,cuda:plugin", "cuda:plugin,cpu:gloo"])
def test_a_mixed_group_keeps_an_accelerator_s_plug_in(world):
    def body(_):
        dist.Backend.register_backend("plugin", dist.ProcessGroupGloo, devices=["cuda"])
        join(backend=world, replaces_gloo=True)
        for group in (None, dist.new_group()):
            assert (backend_name(group), backend_name(group, CUDA)) == ("allfold", "gloo")
            checked_all_reduce(group=group)
        dist.destroy_process_group()

    run(body, 2)


@as_gloo
def test_a_program_may_construct_gloo_s_class(rank):
    from torch.distributed.distributed_c10d import ProcessGroupGloo

    def store(name):
        return dist.PrefixStore(name, dist.distributed_c10d._get_default_store())

    options = ProcessGroupGloo._Options()
    options._devices, options._timeout = [ProcessGroupGloo.create_device(hostname="127.0.0.1")], timedelta(seconds=50)
    for backend in (
        ProcessGroupGloo(store("plain"), rank, 2),
        dist.ProcessGroupGloo(store("timeout"), rank, 2, timedelta(seconds=50)),
        ProcessGroupGloo(store("options"), rank, 2, options),
    ):
        tensor = torch.tensor([rank + 1.0])
        backend.allreduce(tensor, dist.ReduceOp.MAX).wait()
        assert (backend.name(), tensor.item()) == ("allfold", 2)
    assert backend.options._timeout == timedelta(seconds=50)

    # vLLM puts a group together in this way.
    group, kind = dist.ProcessGroup(store("assembled"), rank, 2), dist.ProcessGroup.BackendType.GLOO
    backend = ProcessGroupGloo(store("assembled"), rank, 2, timeout=timedelta(seconds=50))
    group._set_default_backend(kind)
    backend._set_sequence_number_for_group()
    group._register_backend(CPU, kind, backend)
    del backend
    gc.collect()
    dist.all_reduce(tensor, group=group)
    assert (backend_name(group), tensor.item()) == ("allfold", 4)
    if VERSION >= (2, 14):
        DistributedDataParallel(torch.nn.Linear(1, 1), process_group=group)(tensor).backward()


def test_pytorch_s_checks_of_every_call_still_run():
    def body(rank):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        join(backend="gloo", replaces_gloo=True)
        gc.collect()
        for group in (None, dist.new_group(), dist.new_group(backend="real_gloo")):
            checked_all_reduce(group=group)
        with pytest.raises(RuntimeError, match=r"(?s)1025"):
            checked_all_reduce(1024 + rank.id)

    run(body, 2)


def options_with(kind, **fields):
    options = kind()
    for name, value in fields.items():
        setattr(options, name, value)
    return options


def misaligned(tensor):
    room = torch.frombuffer(bytearray(tensor.nbytes + 1), dtype=tensor.dtype, offset=1)
    return room.view(tensor.shape).copy_(tensor)


def calls(group, a, b, whole):
    """`a` and `b` have 4 elements, and `whole` has 8."""
    rank, halves = group.rank(), list(whole.chunk(2))
    quarters = [[tensor.clone() for tensor in (a, b, a, b)] for _ in range(2)]
    return {
        "sum": lambda: group.allreduce([a]),
        "blocking": lambda: group.allreduce([a], options_with(dist.AllreduceOptions, **BLOCKING)),
        "short form": lambda: group.allreduce(a, op=dist.ReduceOp.MIN),
        "sum of several": lambda: group.allreduce([a, b]),
        "product of several": lambda: group.allreduce([a, b], dist.ReduceOp.PRODUCT),
        "sparse": lambda: group.allreduce([a.to_sparse()]),
        "coalesced": lambda: group.allreduce_coalesced([a, b]),
        "coalesced twice": lambda: group.allreduce_coalesced([a, b, a]),
        "coalesced overlapping": lambda: group.allreduce_coalesced([whole[:6], whole[2:]]),
        "broadcast": lambda: group.broadcast(a, root=1),
        "broadcast to several": lambda: group.broadcast([a, b], options_with(dist.BroadcastOptions, rootTensor=1)),
        "gather": lambda: group.gather([], [a], dist.GatherOptions()) if rank else group.gather(halves, a, 0),
        "scatter": lambda: group.scatter([a], [], dist.ScatterOptions()) if rank else group.scatter(a, halves, root=0),
        "all-gather": lambda: group.allgather(halves, a),
        "all-gather by keyword": lambda: group.allgather(input_tensors=[a], output_tensors=[halves]),
        "all-gather in place": lambda: group.allgather(halves, halves[rank]),
        "all-gather into one": lambda: group.allgather([b, b], a),
        "all-gather of several": lambda: (group.allgather(quarters, [a, b]), quarters),
        "all-to-all": lambda: group.alltoall_base(b, a, [], []),
        "barrier": group.barrier,
    }


BLOCKING = {"asyncOp": False} if VERSION >= (2, 8) else {}


def values(value):
    return value.to_dense().tolist() if isinstance(value, torch.Tensor) else [values(item) for item in value or ()]


def answers(group, name, place):
    tensors = [place(torch.arange(count) + 10.0 * group.rank() + index) for index, count in enumerate((4, 4, 8))]
    work = calls(group, *tensors)[name]()
    work, more = work if isinstance(work, tuple) else (work, None)
    waited = work.wait()
    found = {"tensors": values([*tensors, more]), "state": (waited, work.is_completed(), work.is_success())}
    if not more:
        found |= {"result": values(work.result()), "future": values(work.get_future().wait())}
    if VERSION >= (2, 16):
        found |= {"outcome": work.get_future_result().wait(), "timeout": work.timeout, "error": work.exception()}
        found["type"] = None if name == "sparse" else work._get_op_type()
    return found


@pytest.mark.parametrize("place", [torch.clone, misaligned])
@as_gloo
def test_calls_and_their_work_answer_as_gloo_s_do(rank, place):
    groups = [dist.new_group(backend=backend) for backend in ("gloo", "real_gloo")]
    differences = []
    for name in calls(groups[0], *map(torch.ones, (4, 4, 8))):
        ours, theirs = (answers(group, name, place) for group in groups)
        differences += [(name, key, ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]]
    assert not differences, str(differences)


@as_gloo
def test_a_group_says_what_it_supports_as_gloo_s_does(rank):
    groups = [dist.new_group(backend=backend) for backend in ("gloo", "real_gloo")]
    backends = [group._get_backend(CPU) for group in groups]
    differences = set()
    for ours, theirs in (groups, backends):
        for name in dir(theirs):
            if name.startswith("supports_"):
                one, other = (it(CPU) if callable(it) else it for it in (getattr(ours, name), getattr(theirs, name)))
                differences |= {name} if one != other else set()
    assert differences <= {"supports_shrinking"}
    assert backends[0].rank() == rank and backends[0].options._timeout == backends[1].options._timeout


@as_gloo
def test_a_checkpoint_is_saved_in_the_background(rank, tmp_path):
    import torch.distributed.checkpoint as dcp

    dcp.async_save({f"of {rank}": torch.full((4,), rank + 1.0)}, checkpoint_id=tmp_path).result()
    loaded = {f"of {1 - rank}": torch.zeros(4)}
    dcp.load(loaded, checkpoint_id=tmp_path)
    assert loaded[f"of {1 - rank}"].tolist() == [2 - rank] * 4


def test_rpc_meets_through_our_group():
    def body(rank):
        from torch.distributed import rpc

        replace_gloo()
        os.environ["TP_SOCKET_IFNAME"] = "lo"
        logged = []
        allfold._native.log = logged.append
        options = rpc.TensorPipeRpcBackendOptions(num_worker_threads=2, _transports=["uv"], _channels=["basic"])
        rpc.init_rpc(f"worker{rank.id}", rank=rank.id, world_size=rank.size, rpc_backend_options=options)
        assert rpc.rpc_sync(1 - rank.id, torch.add, (torch.ones(1), 1)).item() == 2
        rpc.shutdown()
        assert logged == [f'rank {rank.id} of 2: allfold runs a "gloo" group of PyTorch']

    run(body, 2)


@as_gloo
def test_a_short_message_is_taken_as_gloo_takes_it(rank):
    for group in (None, dist.new_group(backend="real_gloo")):
        tensor = torch.zeros(3)
        if rank == 0:
            dist.send(torch.ones(2), 1, group)
        else:
            assert dist.recv(tensor, group=group) == 0 and tensor.tolist() == [1, 1, 0]


@as_gloo
def test_the_timeout_limits_a_wait_for_a_message_and_not_the_message(rank):
    patient, limit = timedelta(seconds=60), 0.05
    sent, received = torch.full((1 << 22,), rank + 1.0), torch.zeros(1 << 22)
    set_timeout(limit)
    if rank == 0:
        with pytest.raises(allfold.TimedOutError, match="after 0.05s: it was waiting for rank 1"):
            dist.recv(received, 1, tag=1)
    else:
        time.sleep(10 * limit)
    for work in [dist.isend(sent, 1 - rank), dist.irecv(received, 1 - rank)]:
        work.wait(patient)
    assert (received == 2 - rank).all()


@since(2, 14)
@as_gloo
def test_groups_merge(rank):
    alone, _ = dist.new_subgroups(1)
    store = dist.PrefixStore("merged", dist.distributed_c10d._get_default_store())
    merged = alone.merge_remote_group(store, 2, timedelta(seconds=60), "merged")
    tensor = torch.ones(1)
    merged.allreduce([tensor]).wait()
    assert (backend_name(merged), merged.size(), tensor.item()) == ("allfold", 2, 2)
