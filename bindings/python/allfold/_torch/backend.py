"""The backend of one process group: its life, its messages and its monitored barrier."""

from __future__ import annotations

import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import DebugLevel, Store, get_debug_level

from allfold import _native
from allfold._errors import BAD_ARGUMENT, Error, MessageSizeError, PeerLostError, TimedOutError, refusal
from allfold._torch import patches, versions
from allfold._torch.call import Call
from allfold._torch.collectives import Collectives, Tensors
from allfold._torch.methods import COLLECTIVES, OTHER, RECV, RECV_ANY, SEND, Method
from allfold._torch.names import ALLFOLD, GLOO
from allfold._torch.recovery import ReconfigurableGroup, Survivors
from allfold._torch.rendezvous import Meeting
from allfold._torch.tensors import only
from allfold._torch.versions import BackendOptions
from allfold._torch.work import Work

_IDLE_SECONDS = 3.0
"""How long a shutdown waits for collectives while no data moves."""
_SHRINK_ABORT = 1

_debugged: list[Backend] = []
"""PyTorch's wrapper for debugging holds only the C++ half of a backend."""


def create(asked_as: str, group: Any, _: object) -> Backend | dist.ProcessGroup:
    """Makes a backend from PyTorch's `_DistributedBackendOptions`."""
    rank, size, timeout, meeting = group.group_rank, group.group_size, group.timeout, Meeting(group.store)
    if getattr(group, "enable_reconfigure", False):
        if len(names := versions.backends_of_new_group()) > 1:
            raise refusal("enable_reconfigure", ValueError(f"it takes one backend, not {' and '.join(sorted(names))}"))
        store = group.process_group.get_group_store()
        return ReconfigurableGroup(store, Backend(asked_as, rank, size, timeout, meeting, None))
    ranks = group.global_ranks_in_group
    # PyTorch numbers those in its default group. If that is ours, they have met already.
    world = patches.backend_of(dist.group.WORLD) if ranks and dist.is_initialized() else None
    if world and len(ranks) == size and ranks[rank] == world.rank() and world._can_serve(meeting):
        backend = Backend(asked_as, rank, size, timeout, meeting, world._group.subgroup(ranks))
    else:
        backend = Backend(asked_as, rank, size, timeout, meeting, meeting.connect(rank, size, timeout))
    backend.options.global_ranks_in_group, backend.options.group_name = ranks, group.group_id
    return backend


class Backend(Collectives):
    supports_splitting = versions.CAN_SPLIT
    supports_shrinking = supports_reconfigure = True
    # In 2.14 a question that the class leaves to its base recurses for ever.
    supports_coalescing = supports_time_estimate = supports_window = False

    def __init__(
        self, asked_as: str, rank: int, size: int, timeout: timedelta, meeting: Meeting, group: _native.Group | None
    ) -> None:
        """Without a `group`, it can only `reconfigure`."""
        super().__init__(asked_as, rank, size, timeout)
        patches.apply()
        self._meeting = meeting
        self._options: Any = BackendOptions(asked_as, timeout)
        self._handle = f"{ALLFOLD}:{rank:05}:{secrets.token_hex(8)}"
        self._survivors: Survivors | None = None
        self._has_fixed_ranks = group is not None
        self._unlimited = self._nonblocking
        if get_debug_level() == DebugLevel.DETAIL:
            _debugged.append(self)
        if group:
            self._use(group)

    def name(self) -> str:
        return ALLFOLD

    getBackendName = _get_backend_name = name

    @property
    def options(self) -> Any:
        return self._options

    def set_timeout(self, timeout: timedelta) -> None:
        self._options._timeout = self._timeout = timeout
        if self._is_connected():
            super()._use(self._group)

    def get_error(self) -> Any:
        errors = torch._C._distributed_c10d.ErrorType
        failure = self._group.failure() if self._is_connected() else None
        if not failure:
            return errors.SUCCESS
        return errors.TIMEOUT if isinstance(failure, TimedOutError) else errors.COMM_ERROR

    def _do_nothing(self, *_: object, **__: object) -> None:
        """For what PyTorch asks of every backend, and only a GPU's needs."""

    perform_nocolor_split = eager_connect_single_device = _do_nothing
    _set_sequence_number_for_group = _enable_collectives_timing = _do_nothing

    def _use(self, group: _native.Group) -> None:
        super()._use(group)
        self._unlimited = group.with_timeout(None).operations(False)
        group.close_at_exit()
        _native.log(f'rank {group.rank} of {group.size}: allfold runs a "{self.asked_as}" group of PyTorch')

    def _can_serve(self, meeting: Meeting) -> bool:
        return self._has_fixed_ranks and self._meeting.can_serve(meeting)

    def _child(self, group: _native.Group, store: Store, timeout: timedelta) -> Backend:
        return Backend(self.asked_as, group.rank, group.size, timeout, self._meeting.elsewhere(store), group)

    def split(self, store: Store, ranks: list[int], options: BackendOptions) -> Backend | None:
        return self._child(self._group.subgroup(ranks), store, options._timeout) if self._rank in ranks else None

    def merge(self, store: Store, options: BackendOptions, rank: int, size: int) -> Backend:
        meeting, timeout = self._meeting.elsewhere(store), options._timeout
        return Backend(self.asked_as, rank, size, timeout, meeting, meeting.connect(rank, size, timeout))

    def shrink(
        self, ranks_to_exclude: list[int], shrink_flags: int = 0, opts_override: BackendOptions | None = None
    ) -> Backend:
        timeout = opts_override._timeout if opts_override else self._timeout
        if shrink_flags & _SHRINK_ABORT:
            self._survivors = self._survivors or Survivors(self._group.with_timeout(timeout.total_seconds()))
            group = self._survivors.without(ranks_to_exclude)
        else:
            # The old group's calls must be left to finish, which an agreement would not allow.
            group = self._group.subgroup([rank for rank in range(self._size) if rank not in ranks_to_exclude])
        return self._child(group, self._meeting.store, timeout)

    def get_reconfigure_handle(self) -> str:
        return self._handle

    def reconfigure(self, options: Any) -> Work:
        """Meets the ranks that own the handles, and then leaves the old group. On failure nothing changes."""
        given: Collection[str] = options.handles
        handles = given if isinstance(given, list) else sorted(given)
        if len(set(handles)) != len(handles) or self._handle not in handles:
            raise refusal("reconfigure", ValueError("the handles must all differ, and include this rank's"))
        rank, timeout = handles.index(self._handle), options.timeout or self._timeout
        group = self._meeting.connect(rank, len(handles), timeout, prefix=f"reconfigure/{options.uuid}")
        self._leave()
        self._use(group)
        self._sequence, self._survivors, self._has_fixed_ranks = 0, None, False
        work = Work(Call(), OTHER, 0, timeout)
        work.run()
        return work

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Work:
        call = Call(is_message=True)
        try:
            call.requests = (self._messages().send(call.read(only(tensors)), dstRank, tag),)
        except BAD_ARGUMENT as error:
            raise refusal("send", error) from error
        call.add_outputs(tensors)
        return self._follow_message(call, SEND, (dstRank,))

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> Work:
        return self._follow_message(self._receive(tensors, [srcRank], tag), RECV, (srcRank,))

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        # With this rank among its sources, a receive would outlive all the others.
        sources = [rank for rank in range(self._size) if rank != self._rank] or [self._rank]
        return self._follow_message(self._receive(tensors, sources, tag), RECV_ANY, tuple(sources))

    def _receive(self, tensors: Tensors, sources: list[int], tag: int) -> Call:
        def check_filled() -> None:
            source, _, length, _ = request.wait()
            if length != capacity:
                error = MessageSizeError(
                    f"recv failed: the message from rank {source} has {length} bytes, but the tensor has {capacity}"
                )
                error.ranks, error.operation = (source,), "recv"
                error.rank, error.tag, error.length, error.capacity = source, tag, length, capacity
                raise error

        call = Call(is_message=True)
        try:
            if self.asked_as == GLOO:
                # Gloo takes a short message, and leaves the rest of the tensor as it was.
                span = call.update(only(tensors))
            else:
                call.epilogue.append(check_filled)
                span = call.write(only(tensors))
            request = self._messages().recv(span, sources, tag)
        except BAD_ARGUMENT as error:
            raise refusal("recv", error) from error
        call.requests, capacity = (request,), tensors[0].nbytes
        return call

    def _messages(self) -> _native.Operations:
        """Gloo limits each wait for a message, and not the message, so its programs may post one long before."""
        return self._unlimited if self.asked_as == GLOO else self._nonblocking

    def _follow_message(self, call: Call, method: Method, peers: tuple[int, ...]) -> Work:
        work = self._new_work(call, method, self._timeout, call.outputs, peers)
        if self.asked_as == GLOO:
            work.limit_each_wait()
        self._run_in_background(work, call)
        return work

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """Any barrier here names who is missing. This one says so in the words that programs look for."""
        # C++ passes options, and Python only their timeout.
        limit = getattr(timeout, "timeout", timeout)
        limit = self._timeout if limit is None or limit < timedelta(0) else limit
        call = Call()
        call.requests = (self._within(limit, blocks=True).barrier(),)
        try:
            self._new_work(call, COLLECTIVES["barrier"], limit, ()).run()
        except (TimedOutError, PeerLostError) as error:
            missing = error.ranks if wait_all_ranks else error.ranks[:1]
            error.args = (f"{_monitor_report(self._rank, missing, limit)}: {error}",)
            raise

    def shutdown(self) -> None:
        """Lets the collectives in flight finish, unless they have stalled, and closes the group."""
        try:
            self._await_collectives()
        finally:
            self._close()

    def abort(self) -> None:
        if self._is_connected():
            self._group.abort("its process group's abort() was called")
        self._close()

    def _await_collectives(self) -> None:
        traffic, deadline = None, 0.0
        for call in self._collectives_in_flight():
            while not call.done():
                if (now := self._group.traffic()) != traffic:
                    traffic, deadline = now, time.monotonic() + _IDLE_SECONDS
                elif time.monotonic() > deadline:
                    return
                with suppress(TimeoutError):
                    call.wait(_IDLE_SECONDS / 10)

    def _close(self) -> None:
        self._meeting.release()
        self._leave()

    def _leave(self) -> None:
        # A failure reaches those who wait for the failed work. Raised here, it would stop PyTorch from
        # shutting down the other groups.
        with suppress(Error):
            self._group.close()


for _other_name, _name in versions.OTHER_NAMES.items():
    setattr(Backend, _other_name, getattr(Backend, _name))


def _monitor_report(rank: int, missing: tuple[int, ...], timeout: timedelta) -> str:
    milliseconds = timeout // timedelta(milliseconds=1)
    if not timeout or not missing:
        return f"Rank {rank} timed out in monitoredBarrier after {milliseconds} ms"
    if rank != 0:
        return f"Rank {rank} successfully reached monitoredBarrier, but received errors while waiting for send/recv from rank 0"
    ranks = f"Ranks {', '.join(map(str, missing))}" if len(missing) > 1 else f"Rank {missing[0]}"
    return f"{ranks} failed to pass monitoredBarrier in {milliseconds} ms"
