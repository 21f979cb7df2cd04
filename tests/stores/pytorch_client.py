"""Makes every request that PyTorch's client has, of the store at the given port."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch.distributed as dist

SHORT = timedelta(milliseconds=50)


def connect():
    port = int(sys.argv[1])
    return dist.TCPStore("127.0.0.1", port, world_size=2, timeout=timedelta(seconds=60))


def raises(error, call, *arguments):
    try:
        call(*arguments)
    except error:
        return True
    return False


store, other = connect(), connect()
assert store.get("from allfold") == b"hello"
assert store.add("count", 3) == 3
assert other.add("count", -5) == -2
assert store.compare_set("swap", "guess", "a") == b"guess"
assert store.compare_set("swap", "", "a") == b"a"
assert store.compare_set("swap", "wrong", "b") == b"a"
store.append("swap", "z")
store.multi_set(["x", "y"], ["1", "2" * (8 << 20)])
assert store.multi_get(["y", "swap", "x"]) == [b"2" * (8 << 20), b"az", b"1"]
assert store.check(["x", "y"])
assert store.delete_key("y")
assert not store.delete_key("y")
assert not store.check(["x", "y"])
assert raises(dist.DistStoreError, store.wait, ["y"], SHORT)
assert {"from allfold", "count", "swap", "x"} <= set(store.list_keys())
assert store.num_keys() == 5  # with PyTorch's own count of its clients

store.queue_push("queue", "first")
store.queue_push("queue", "second")
assert store.queue_len("queue") == 2
assert [store.queue_pop("queue"), store.queue_pop("queue")] == [b"first", b"second"]
assert raises(dist.QueueEmptyError, store.queue_pop, "queue", False)
assert raises(dist.DistStoreError, store.barrier, "alone", 2, SHORT)

with ThreadPoolExecutor(1) as pool:
    late = pool.submit(other.get, "late")
    store.set("late", "here")
    assert late.result() == b"here"
    popped = pool.submit(other.queue_pop, "queue")
    store.queue_push("queue", "third")
    assert popped.result() == b"third"
    met = pool.submit(other.barrier, "both", 2)
    store.barrier("both", 2)
    met.result()

store.set("from pytorch", "goodbye")
assert store.get("from pytorch") == b"goodbye"
