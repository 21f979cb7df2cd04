"""The ways to come by a group."""

import os
import subprocess
from datetime import timedelta
from functools import partial

import allfold
import pytest
import torch
import torch.distributed as dist
from ranks import LOOPBACK, run
from torch_ranks import checked_all_reduce, in_world, join, since


def members(group):
    gathered = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, dist.get_rank(), group)
    return gathered


@pytest.mark.parametrize("world", ["allfold", "gloo", "cpu:allfold"])
def test_subgroups_under_any_world(world):
    def body(rank):
        join(backend=world)
        for ranks in ([0, 2], [1], [0, 1, 2], [0, 2]):
            group = dist.new_group(ranks, backend="allfold")
            if rank.id in ranks:
                assert group._get_backend(torch.device("cpu")).name() == "allfold"
                assert members(group) == ranks

    run(body, 3)


@since(2, 16)
@in_world(3)
def test_split_group_keeps_the_order_of_its_ranks(rank):
    group = dist.split_group(split_ranks=[[2, 0]])
    if rank == 1:
        assert group == dist.GroupMember.NON_GROUP_MEMBER
    else:
        assert members(group) == [2, 0]


@in_world(2)
def test_a_group_has_its_own_timeout_and_fails_alone(rank):
    hasty = dist.new_group(timeout=timedelta(milliseconds=200))
    if rank == 0:
        with pytest.raises(allfold.TimedOutError) as timed_out:
            dist.barrier(hasty)
        assert timed_out.value.ranks == (1,)
    checked_all_reduce()


@pytest.mark.parametrize("method", ["tcp", "tcp by name", "file"])
def test_each_store_serves_one_world_after_another(method):
    def body(rank):
        if method == "file":
            store = dist.FileStore(f"{rank.directory}/store", rank.size)
        else:
            host = LOOPBACK if method == "tcp" else "localhost"
            store = dist.TCPStore(host, int(os.environ["MASTER_PORT"]), rank.size, is_master=rank.id == 0)
            del os.environ["GLOO_SOCKET_IFNAME"]  # The route to the store must be enough.
        del os.environ["RANK"]
        os.environ["ALLFOLD_STORE"] = "it does not apply"
        for _ in range(3):
            dist.init_process_group("allfold", store=store, rank=rank.id, world_size=rank.size)
            checked_all_reduce()
            dist.destroy_process_group()
        stores.append(store)

    stores = []
    run(body, 3)


def test_a_rendezvous_names_who_never_came():
    def body(rank):
        store = dist.FileStore(f"{rank.directory}/store", 3)
        with pytest.raises(allfold.TimedOutError) as timed_out:
            dist.init_process_group(
                "allfold", store=store, rank=2 * rank.id, world_size=3, timeout=timedelta(seconds=3)
            )
        return timed_out.value.ranks

    assert run(body, 2) == [(1,), (1,)]


@in_world(2)
def test_a_forked_child_gets_an_error_and_harms_nothing(rank):
    dist.barrier(async_op=True).get_future().wait()
    # PyTorch's server aborts a child that frees it, by joining a thread that only the parent has.
    _store = dist.distributed_c10d._get_default_store()

    def child(_):
        with pytest.raises(allfold.ClosedError, match="fork"):
            dist.barrier()
        dist.destroy_process_group()
        dist.init_process_group("allfold", store=dist.HashStore(), rank=0, world_size=1)
        tensor = torch.zeros(1)
        future = dist.irecv(tensor, 0).get_future()
        dist.isend(torch.ones(1), 0)
        assert future.wait()[0].item() == 1

    run(child, 1)
    checked_all_reduce()


def side_group(rank, size, store, name="side"):
    """A group outside the world, as reinforcement-learning frameworks make to send weights."""
    c10d = dist.distributed_c10d
    group, _ = c10d._new_process_group_helper(size, rank, [], "allfold", store, name, timeout=timedelta(seconds=60))
    c10d._world.pg_group_ranks[group] = {index: index for index in range(size)}
    return group


@pytest.mark.parametrize("world", ["allfold", "gloo"])
def test_a_side_group_does_not_renumber_later_groups(world):
    def body(rank):
        side = side_group(1 - rank.id, 2, dist.FileStore(f"{rank.directory}/side", 2))
        join(backend=world)
        assert members(side) == [1, 0] and members(dist.new_group([0, 1], backend="allfold")) == [0, 1]

    run(body, 2)


@pytest.mark.parametrize(
    "stale",
    [
        {"RANK": "7", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"},
        {"RANK": "first", "WORLD_SIZE": "", "LOCAL_WORLD_SIZE": "-1"},
        {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "another job"},
    ],
    ids=["out of range", "nonsense", "plausible"],
)
def test_a_launcher_s_variables_do_not_reach_a_group_that_the_code_describes(stale):
    def body(rank):
        os.environ.update(stale)
        given, device = [], allfold._native.Device
        allfold._native.Device = lambda variables: given.append(variables) or device(variables)
        dist.init_process_group("allfold", f"file://{rank.directory}/store", rank=rank.id, world_size=2)
        checked_all_reduce()
        assert given[0].keys().isdisjoint(stale)

    run(body, 2)


class FiveMethods(dist.Store):
    def __init__(self, inner):
        super().__init__()
        self.set, self.get, self.add, self.wait, self.check = (
            partial(getattr(inner, name)) for name in ("set", "get", "add", "wait", "check")
        )


def test_a_store_with_five_methods_is_enough():
    def body(rank):
        store = FiveMethods(dist.FileStore(f"{rank.directory}/store", -1))
        for _ in range(2):
            dist.init_process_group("allfold", store=store, rank=rank.id, world_size=rank.size)
            checked_all_reduce()
            dist.destroy_process_group()

    run(body, 3)


@pytest.mark.parametrize("when", ["first group", "later group"])
@pytest.mark.parametrize("files", [[], ["CERT", "PKEY", "CA_FILE"]], ids=["no files", "unreadable files"])
def test_a_request_for_tls_that_cannot_be_met_is_refused(when, files):
    def body(rank):
        if when == "later group":
            join()
        os.environ["GLOO_DEVICE_TRANSPORT"] = "TCP_TLS"
        os.environ.update({f"GLOO_DEVICE_TRANSPORT_TCP_TLS_{file}": f"{rank.directory}/missing.pem" for file in files})
        with pytest.raises(allfold.Error, match="missing.pem" if files else "TCP_TLS_CERT"):
            dist.new_group() if dist.is_initialized() else join()

    run(body, 1)


def test_gloo_s_variables_turn_tls_on(tmp_path):
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    for rest in ("-subj /CN=ca -keyout ca.key -out ca.pem", f"-subj /CN=rank -keyout key.pem -out rank.pem {signed}"):
        subprocess.run(f"{new} {rest}".split(), cwd=tmp_path, check=True, capture_output=True)

    def body(rank, encrypting):
        os.environ["ALLFOLD_TRANSPORT"] = "tcp"
        if rank.id in encrypting:
            os.environ["GLOO_DEVICE_TRANSPORT"] = "TCP_TLS"
            for part, file in {"CERT": "rank", "PKEY": "key", "CA_FILE": "ca"}.items():
                os.environ[f"GLOO_DEVICE_TRANSPORT_TCP_TLS_{part}"] = f"{tmp_path}/{file}.pem"
        try:
            join()
        except allfold.RendezvousError as error:
            return "TLS" in str(error)
        checked_all_reduce()
        return "summed"

    assert run(partial(body, encrypting=[0, 1]), 2) == ["summed"] * 2
    assert run(partial(body, encrypting=[0]), 2) == [True] * 2
