"""The manual's table from mpi4py's calls to ours, with mpi4py as the oracle. `.ci/python mpi4py` runs it on three ranks."""

import functools
import operator

import allfold
import numpy as np
from mpi4py import MPI

comm, context = MPI.COMM_WORLD, allfold.Context.from_env(timeout=60)
rank, size = context.rank, context.size
after, before = (rank + 1) % size, (rank - 1) % size
counts = [1, 2, 3]
same = np.testing.assert_equal


def own(length=6):
    return np.arange(length) * (rank + 2) % 7 + 1


def filled(call, array):
    call(array)
    return array


def out(call, length=6):
    return filled(call, np.zeros(length, int))


def collectives_on_arrays():
    same(filled(lambda a: context.broadcast(a, 1), own()), filled(lambda a: comm.Bcast(a, 1), own()))
    for name in ("sum", "prod", "min", "max", "band", "bor", "bxor"):
        op = getattr(MPI, name.upper())
        same(
            filled(functools.partial(context.all_reduce, op=name), own()),
            out(functools.partial(comm.Allreduce, own(), op=op)),
        )
    for name, op in (("min", MPI.LAND), ("max", MPI.LOR)):
        context.all_reduce(ours := own() > 3, name)
        comm.Allreduce(MPI.IN_PLACE, theirs := own() > 3, op)
        same(ours, theirs)
    same(
        out(lambda b: context.reduce(own(), root=1, out=b if rank == 1 else None)),
        out(lambda b: comm.Reduce(own(), b if rank == 1 else None, root=1)),
    )
    same(filled(context.scan, own()), out(lambda b: comm.Scan(own(), b)))
    ours, theirs = filled(lambda a: context.scan(a, exclusive=True), own()), out(lambda b: comm.Exscan(own(), b))
    same(ours, theirs if rank else own())
    for ours, theirs, length in [
        (context.all_gather, comm.Allgather, 18),
        (context.gather, comm.Gather, 18),
        (context.scatter, comm.Scatter, 2),
        (context.all_to_all, comm.Alltoall, 6),
        (context.reduce_scatter, comm.Reduce_scatter_block, 2),
    ]:
        same(out(functools.partial(ours, own()), length), out(functools.partial(theirs, own()), length))


def uneven_collectives():
    n = counts[rank]
    same(context.all_gather(own(n), counts=counts), out(lambda b: comm.Allgatherv(own(n), [b, counts])))
    same(out(lambda b: context.gather(own(n), b, counts=counts)), out(lambda b: comm.Gatherv(own(n), [b, counts])))
    same(context.scatter(own(), counts=counts), out(lambda b: comm.Scatterv([own(), counts], b), n))
    same(context.reduce_scatter(own(), counts=counts), out(lambda b: comm.Reduce_scatter(own(), b, counts), n))
    same(
        context.all_to_all(own(), input_counts=counts, output_counts=[n] * 3),
        out(lambda b: comm.Alltoallv([own(), counts], [b, [n] * 3]), 3 * n),
    )


def numbers_and_objects():
    x, values = rank + 0.5, [(rank, to) for to in range(size)]
    same(
        [context.all_reduce(x), context.reduce(x), context.scan(x), context.scan(x, exclusive=True)],
        [comm.allreduce(x), comm.reduce(x), comm.scan(x), comm.exscan(x)],
    )
    same(functools.reduce(operator.add, context.all_gather_object(values)), comm.allreduce(values))
    for ours, theirs in (("broadcast", "bcast"), ("all_gather", "allgather"), ("gather",) * 2, ("scatter",) * 2):
        same(getattr(context, f"{ours}_object")(values), getattr(comm, theirs)(values))
    same([context.scatter_object(values, root) for root in range(size)], comm.alltoall(values))


def messages():
    sending, ours = context.nonblocking.send(own(), after, 5), np.zeros(6, int)
    received, status = context.recv(ours, None, None), MPI.Status()
    sending.wait()
    same(ours, out(lambda b: comm.Sendrecv(own(), after, 5, b, status=status)))
    same((received.source, received.tag, received.nbytes), (status.source, status.tag, status.count))
    context.send_object({"from": rank}, after)
    same(context.recv_object(), comm.sendrecv({"from": rank}, after))


def groups_and_windows():
    for ours, theirs in [
        (context.split(rank % 2, -rank), comm.Split(rank % 2, -rank)),
        (context.split(0), comm.Dup()),
        (context.subgroup([2, 0, 1]), comm.Create_group(comm.group.Incl([2, 0, 1]))),
        (context.split(context.hosts[rank]), comm.Split_type(MPI.COMM_TYPE_SHARED)),
    ]:
        same(ours.all_gather_object(rank), theirs.allgather(rank))
    with context.window(6, int) as window:
        window.put(own(), after)
        window.fence()
        same(out(lambda b: window.get(b, rank)), comm.allgather(own())[before])


for check in (collectives_on_arrays, uneven_collectives, numbers_and_objects, messages, groups_and_windows):
    check()
    if rank == 0:
        print(f"{check.__name__}: passed")
