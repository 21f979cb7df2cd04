"""The threads, descriptors and listeners that the backend has, and what strangers can do to them."""

import ipaddress
import os
import random
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import run
from torch_ranks import checked_all_reduce, in_world, join

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def descriptors():
    links = set()
    for path in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # The listing's own has closed.
            links.add(f"{path.name} {path.readlink()}")
    return links


def threads():
    return len(os.listdir("/proc/self/task"))


def backend_listeners():
    """Where this process listens, but for PyTorch's store."""
    own, found = {link.split()[1] for link in descriptors()}, []
    for table in Path("/proc/self/net").glob("tcp*"):
        for columns in map(str.split, table.read_text().splitlines()[1:]):
            if columns[3] == "0A" and f"socket:[{columns[9]}]" in own:
                host, port = columns[1].split(":")
                words = [int(host[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(host), 8)]
                found.append((ipaddress.ip_address(b"".join(words)), int(port, 16)))
    return [(host, port) for host, port in found if port != int(os.environ["MASTER_PORT"])]


def signal_pair(links):
    """`links`, if they are just the two ends of a socket pair. Tokio keeps one for signals until the process exits."""
    with ExitStack() as ends, suppress(OSError):
        pair = [
            ends.enter_context(socket.fromfd(int(it.split()[0]), socket.AF_UNIX, socket.SOCK_STREAM)) for it in links
        ]
        if len(pair) == 2 and all(end.getsockname() == end.getpeername() == "" for end in pair):
            return links
    return set()


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def use_every_link(rank, group):
    peers = [peer for peer in range(rank.size) if peer != rank.id]
    sends = [dist.isend(torch.zeros(1), peer, group) for peer in peers]
    for peer in peers:
        dist.recv(torch.zeros(1), peer, group)
    for send in sends:
        send.wait()


def test_a_job_on_loopback_listens_only_there():
    def body(_):
        del os.environ["GLOO_SOCKET_IFNAME"]
        join()
        return [host.is_loopback for host, _ in backend_listeners()]

    assert run(body, 2) == [[True], [True]]


@pytest.mark.parametrize(
    "payload",
    [b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", random.Random(0).randbytes(4096), b""],
    ids=["http", "noise", "silence"],
)
@in_world(2)
def test_a_stray_client_changes_nothing(rank, payload):
    checked_all_reduce()
    before = descriptors()
    [(host, port)] = backend_listeners()
    with socket.create_connection((str(host), port)) as client:
        client.sendall(payload)
        for _ in range(20):
            checked_all_reduce()
    eventually(lambda: descriptors() <= before)
    checked_all_reduce(group=dist.new_group())


def first_group(world):
    join(backend=world)
    group = dist.new_group(backend="allfold")
    checked_all_reduce(group=group)
    return group


def assert_groups_add_none(count):
    before = count()
    for _ in range(50):
        checked_all_reduce(group=dist.new_group(backend="allfold"))
    eventually(lambda: count() <= before)


@pytest.mark.parametrize("world", ["allfold", "gloo"])
def test_groups_cost_no_threads(world):
    def body(_):
        # It sends no message, since the threads that finish messages start on demand.
        first_group(world)
        assert_groups_add_none(threads)

    run(body, 4)


@pytest.mark.parametrize("world", ["allfold", "gloo"])
def test_groups_cost_no_descriptors(world):
    def body(rank):
        # A call that waits for a late rank opens links to its neighbours, so the first count must include them all.
        use_every_link(rank, first_group(world))
        assert_groups_add_none(lambda: len(descriptors()))

    run(body, 4)


def test_destroying_the_world_gives_everything_back():
    def body(rank):
        before = threads(), descriptors()
        for store in (f"file://{rank.directory}/first", f"file://{rank.directory}/second"):
            dist.init_process_group("allfold", store, rank=rank.id, world_size=rank.size)
            checked_all_reduce(group=dist.new_group())
            dist.destroy_process_group()
            eventually(lambda: (threads(), descriptors() - signal_pair(descriptors() - before[1])) == before)

    run(body, 2)


def test_a_large_world_is_not_a_full_mesh():
    def body(rank):
        before = len(descriptors())
        join()
        checked_all_reduce()
        # Rank 0 also has a connection from each rank to PyTorch's store. A link has spare descriptors while it opens.
        eventually(lambda: rank.id == 0 or len(descriptors()) - before < 24)

    run(body, 32)
