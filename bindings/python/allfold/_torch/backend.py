"""The backend of one process group: its life, its messages and its monitored barrier."""

from __future__ import annotations

import atexit
import os
from contextlib import suppress
from datetime import timedelta
from typing import ClassVar

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import BarrierOptions, Store, _DistributedBackendOptions

from allfold import _native
from allfold._errors import BAD_ARGUMENT, Error, MessageSizeError, PeerLostError, TimedOutError, refusal
from allfold._operations import other_ranks
from allfold._torch import futures, rendezvous
from allfold._torch.call import Call
from allfold._torch.collectives import Collectives, Tensors
from allfold._torch.tensors import only
from allfold._torch.work import Work

NAME = "allfold"


class Backend(Collectives):
    _open: ClassVar[list[Backend]] = []
    _world: ClassVar[Backend | None] = None
    """The default group, if it is ours. Its subgroups need no rendezvous."""

    def __init__(self, group: _native.Group, timeout: timedelta, device: _native.Device | None = None) -> None:
        super().__init__(group)
        self._device = device
        self._options = Backend.Options(NAME, timeout)
        self.set_timeout(timeout)
        Backend._open.append(self)

    @classmethod
    def create(cls, group: _DistributedBackendOptions, _: object) -> Backend:
        ranks, timeout = group.global_ranks_in_group, group.timeout
        if ranks and cls._world:
            return cls(cls._world._group.subgroup(ranks), timeout)
        met, device = rendezvous.connect(group.store, group.group_rank, group.group_size, timeout.total_seconds())
        backend = cls(met, timeout, device)
        if not ranks and not dist.is_initialized():
            cls._world = backend
        return backend

    def getBackendName(self) -> str:
        return NAME

    @property
    def options(self) -> Backend.Options:
        return self._options

    def set_timeout(self, timeout: timedelta) -> None:
        self._options._timeout = timeout
        self._blocking, self._nonblocking = self._within(timeout, blocks=True), self._within(timeout, blocks=False)

    @property
    def supports_splitting(self) -> bool:
        return True

    def split(self, _: Store, ranks: list[int], options: Backend.Options) -> Backend | None:
        return Backend(self._group.subgroup(ranks), options._timeout) if self._group.rank in ranks else None

    def perform_nocolor_split(self, _: torch.device) -> None:
        """A rank that joins no group has nothing to do."""

    def send(self, tensors: Tensors, rank: int, tag: int) -> Work:
        call = Call(is_message=True)
        try:
            call.requests = (self._nonblocking.send(call.read(only(tensors)), rank, tag),)
        except BAD_ARGUMENT as error:
            raise refusal("send", error) from error
        call.outputs = tensors
        return Work(call, self._in_flight, (rank,))

    def recv(self, tensors: Tensors, rank: int, tag: int) -> Work:
        return self._receive(tensors, [rank], tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._receive(tensors, other_ranks(self._group), tag)

    def _receive(self, tensors: Tensors, sources: list[int], tag: int) -> Work:
        def check_filled() -> None:
            source, _, length = request.wait()
            if length != capacity:
                error = MessageSizeError(
                    f"recv failed: the message from rank {source} has {length} bytes, but the tensor has {capacity}"
                )
                error.ranks, error.operation = (source,), "recv"
                raise error

        call = Call(is_message=True)
        call.epilogue.append(check_filled)
        try:
            request = self._nonblocking.recv(call.write(only(tensors)), sources, tag)
        except BAD_ARGUMENT as error:
            raise refusal("recv", error) from error
        call.requests, capacity = (request,), tensors[0].nbytes
        return Work(call, self._in_flight, tuple(sources))

    def monitored_barrier(self, options: BarrierOptions, wait_all_ranks: bool) -> None:
        """Any barrier here names who is missing. This one says so in the words that programs look for."""
        timeout = options.timeout if options.timeout >= timedelta(0) else self._options._timeout
        call = Call()
        call.requests = (self._within(timeout, blocks=True).barrier(),)
        self._sequence += 1
        try:
            call.run()
        except (TimedOutError, PeerLostError) as error:
            missing = error.ranks if wait_all_ranks else error.ranks[:1]
            error.args = (f"{_monitor_report(self._group.rank, missing, timeout)}: {error}",)
            raise

    def shutdown(self) -> None:
        """Lets the collectives in flight finish, and closes the group."""
        try:
            for call in self._in_flight.unfinished():
                if not call.is_message:
                    call.wait()
        finally:
            self._close()

    def abort(self) -> None:
        self._group.abort("its process group's abort() was called")
        self._close()

    def _close(self) -> None:
        if Backend._world is self:
            Backend._world = None
        with suppress(ValueError):
            Backend._open.remove(self)
        self._device = None
        # A failure reaches those who wait for the failed work. Raised here, it would stop PyTorch from
        # shutting down the other groups.
        with suppress(Error):
            self._group.close()
        self._in_flight.unfinished()


def _monitor_report(rank: int, missing: tuple[int, ...], timeout: timedelta) -> str:
    milliseconds = timeout // timedelta(milliseconds=1)
    if not timeout or not missing:
        return f"Rank {rank} timed out in monitoredBarrier after {milliseconds} ms"
    if rank != 0:
        return f"Rank {rank} successfully reached monitoredBarrier, but received errors while waiting for send/recv from rank 0"
    ranks = f"Ranks {', '.join(map(str, missing))}" if len(missing) > 1 else f"Rank {missing[0]}"
    return f"{ranks} failed to pass monitoredBarrier in {milliseconds} ms"


@atexit.register
def _close_all() -> None:
    """No thread may be in a callback, or writing to a tensor, when the interpreter is torn down."""
    for backend in Backend._open[::-1]:
        backend._close()
    futures.stop()


def _start_afresh() -> None:
    """A forked child can use nothing that its parent made."""
    Backend._world = None
    rendezvous.forget_devices()
    futures.forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
