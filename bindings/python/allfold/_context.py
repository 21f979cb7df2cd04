"""One rank's handle on a group."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from allfold import _log, _native, _settings
from allfold._calls import Convert, Membership
from allfold._diagnostics import CallRecord, GroupStatus, Traffic
from allfold._errors import Error, in_a_line, refusing
from allfold._messages import Sources, as_received
from allfold._native import Message
from allfold._operations import Operations
from allfold._request import Received, Request
from allfold._steps import Steps, Time
from allfold._window import Window, named_element


class Nonblocking(Operations[Request[None], Request[Received], Request[bytes], Request[list[bytes]], Request[Any]]):
    """A context's calls, which here only start. Leave their arrays alone until they finish.

    A call that makes no sense raises `RefusedError` at once. Every other failure comes from its `Request`.
    """

    def __init__(self, group: _native.Group, membership: Membership) -> None:
        super().__init__(group, membership, blocks=False)

    def _follow(self, made: Any, convert: Convert) -> Request[Any]:
        return Request(made, convert, self._membership.in_flight)

    def _follow_steps(self, steps: Steps, convert: Callable[[Any], Any]) -> Request[Any]:
        return self._follow(steps, convert)


class Context(Operations[None, Received, bytes, list[bytes], Any]):
    """One rank's handle on a group of processes. Make one with `from_env`, and use it from any thread.

    All ranks must make the same collective calls in the same order. A collective that fails after it has
    started, or is interrupted, ends the group on every rank, and `shrink` makes the next.
    """

    def __init__(self, group: _native.Group, membership: Membership | None = None) -> None:
        super().__init__(group, membership or Membership(group, {}), blocks=True)

    @classmethod
    def from_env(cls, **settings: object) -> Self:
        """Joins the job that a launcher's variables describe. With no launcher, it is a world of one.

        A keyword stands in for a variable: `rank`, `size`, `master_addr`, `master_port`, or the name of an `ALLFOLD_`
        variable without that prefix, as in `timeout=60` or `store=Path("/shared/job")`. A time may be a `timedelta`.
        `None` is no limit for a time, and otherwise the same as no keyword.

        It raises `SettingError`, `RendezvousError`, `StoreError` or `TimedOutError`, and `TypeError` for an
        unknown keyword. After Ctrl-C it may be called again.
        """
        return cls._meet(_native.from_env, settings, _settings.may_use_mpi4py())

    @classmethod
    def from_all_gather(
        cls, rank: int, size: int, all_gather: Callable[[bytes], Sequence[bytes]], **settings: object
    ) -> Self:
        """Meets the other ranks through your own all-gather, such as mpi4py's `comm.allgather`, with no store.

        It is called once, with bytes of one length on every rank, and returns every rank's in order. `settings` are as
        for `from_env`.
        """
        return cls._meet(_native.from_all_gather, settings, rank, size, all_gather)

    @classmethod
    def join(cls, store: str | os.PathLike[str] | None = None, **settings: object) -> Self:
        """Waits in `store` until a running group admits this process with `grow`. `settings` are as for `from_env`.

        It raises `RendezvousError` if no group does in time, or if the settings differ from the group's.
        """
        return cls._meet(_native.join, settings | {"store": store})

    @classmethod
    def _meet(cls, meet: Callable[..., _native.Group], settings: dict[str, object], *arguments: object) -> Self:
        variables = _settings.variables(settings)
        _log.forward(variables)
        group = meet(variables, *arguments)
        return cls(group, Membership(group, variables))

    @property
    def rank(self) -> int:
        """This process's number in the group, from 0."""
        return self._group.rank

    @property
    def size(self) -> int:
        """How many ranks the group has."""
        return self._group.size

    @property
    def local_rank(self) -> int:
        """This process's number among the group's ranks on its host."""
        return self._group.local_rank

    @property
    def local_size(self) -> int:
        """How many of the group's ranks are on this host."""
        return self._group.local_size

    @property
    def hosts(self) -> list[int]:
        """For each rank, the number of its host. `split(hosts[rank])` makes a group for each host."""
        return self._group.hosts

    @property
    def timeout(self) -> float | None:
        """How many seconds a call may take, or `None` for no limit."""
        return self._group.timeout

    @property
    def precision(self) -> str:
        """How reductions of floats round: `"fast"`, `"reproducible"`, `"bf16-wire"` or `"int8-wire"`."""
        return self._group.precision

    @cached_property
    def nonblocking(self) -> Nonblocking:
        """The same calls, each of which returns a `Request` at once."""
        return Nonblocking(self._group, self._membership)

    def with_timeout(self, seconds: Time) -> Context:
        """A handle on the same group with another time limit, which groups made through it start with."""
        return Context(refusing("with_timeout", self._group.with_timeout, seconds), self._membership)

    def with_precision(self, precision: str) -> Context:
        """A handle on the same group with another `precision`. All ranks must make a call with the same one."""
        return Context(self._group.with_precision(precision), self._membership)

    def with_tag(self, tag: int) -> Context:
        """A handle whose collectives are ordered only among those under `tag`, for use by one more thread."""
        return Context(refusing("with_tag", self._group.with_tag, tag), self._membership)

    def try_probe(self, source: Sources = None, tag: int | None = 0, *, fail_on_loss: bool = False) -> Received | None:
        """Like `probe`, but gives `None` at once if there is no such message."""
        facts = refusing("probe", self._operations.try_probe, source, tag, fail_on_loss)
        return as_received(facts) if facts else None

    def claim(self, source: Sources = None, tag: int | None = 0, *, fail_on_loss: bool = False) -> Message:
        """Waits for a message and sets it aside, so that only a receive that is given the `Message` can take it."""
        message: Message = refusing("claim", self._operations.claim, source, tag, fail_on_loss, True)
        return message

    def try_claim(self, source: Sources = None, tag: int | None = 0, *, fail_on_loss: bool = False) -> Message | None:
        """Like `claim`, but gives `None` at once if there is no such message."""
        message: Message | None = refusing("claim", self._operations.claim, source, tag, fail_on_loss, False)
        return message

    def window(self, length: int, dtype: object, signals: int = 0) -> Window:
        """Allocates a `Window` in which this rank has `length` elements and so many `signals`, all zero.

        All ranks must call it with one `dtype`: a name such as `"f32"`, or NumPy's or PyTorch's. The rest may differ.
        """
        window = self._prepared("window", lambda: self._group.window(length, named_element(dtype), signals))
        return Window(window, self.timeout, self._membership.in_flight)

    def subgroup(self, ranks: Sequence[int]) -> Context:
        """The group of `ranks`, numbered in that order. Only they call it, and it takes no communication.

        It raises `RefusedError` unless they are distinct ranks of this group, and this rank is one.
        """
        return self._child(refusing("subgroup", self._group.subgroup, ranks))

    def split(self, color: int | None, key: int = 0) -> Context | None:
        """Groups the ranks that give the same `color`, ordered by `key`. All must call it.

        `None` or a negative `color` joins no group. It raises what any collective does.
        """
        group = self._prepared("split", lambda: self._group.split(None if color is None or color < 0 else color, key))
        return self._child(group) if group else None

    def grow(self, count: int, store: str | os.PathLike[str] | None = None) -> Context:
        """A larger group: these ranks, with the same numbers, and then `count` processes that call `join` on `store`.

        All ranks must call it, and only rank 0's arguments are used. `store` defaults to the context's own setting. It
        raises `RendezvousError` if too few come in time. This group stays as it is.
        """
        variables = self._membership.variables | _settings.variables({"store": store})
        return self._child(self._prepared("grow", self._group.grow, 0 if self.rank else count, variables))

    def abort(self, reason: str) -> None:
        """Ends the group. Every call in it, here and on the other ranks, raises `AbortedError`."""
        self._group.abort(reason)
        self._membership.parts.abort(reason)

    def shrink(self, gone: Sequence[int] = ()) -> Shrunk:
        """Ends the group if it has not failed, and agrees with the other survivors on the next one.

        It raises `EvictedError` if they went on without this rank, and `NoMajorityError` if too few take part.
        The ranks in `gone` count as having exited. The caller vouches that they will never run again: one that is only
        cut off may carry on in a second group.
        """
        group, ranks, completed = refusing("shrink", self._group.shrink, list(gone))
        return Shrunk(self._child(group), ranks, completed)

    def group_status(self) -> GroupStatus:
        """Asks every rank what it is doing: which calls are in progress, and which ranks are late or do not answer.

        It is no collective, and any thread may call it while others wait. It takes 1.2 s if some rank does not answer.
        """
        return _native.group_status(self._group)

    def traffic(self) -> list[Traffic]:
        """What has passed between this process and each rank, this one included. Empty once the context is closed."""
        return _native.traffic(self._group)

    def recent_calls(self) -> list[CallRecord]:
        """This rank's unfinished collectives and the 64 or so before them, oldest first, even after a failure."""
        return _native.recent_calls(self._group)

    def explain(self) -> list[tuple[str, str]]:
        """What was detected and chosen for this rank and its links, and why: topics and sentences for people."""
        return _native.explain(self._group)

    def close(self) -> None:
        """Closes the group for all its handles here, and fails unfinished requests.

        It raises a failure of the group that no call here has raised.
        """
        self._membership.parts.close()
        try:
            self._group.close()
        finally:
            self._membership.in_flight.unfinished()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None = None, *_: object) -> None:
        if error is not None and _is_failure(error):
            self._membership.give_reason_to_leave(f"it raised {in_a_line(error)}")
        try:
            self.close()
        except Error:
            if kind is None:
                raise

    def __repr__(self) -> str:
        return f"<allfold.Context rank {self.rank} of {self.size}>"

    def _child(self, group: _native.Group) -> Context:
        return Context(group, self._membership.child(group))

    def _follow(self, made: Any, convert: Convert) -> Any:
        return convert(made) if convert else made

    def _follow_steps(self, steps: Steps, convert: Callable[[Any], Any]) -> Any:
        try:
            values = steps.wait()
        except BaseException:
            steps.cancel()
            self._membership.in_flight.add(steps)
            raise
        return convert(values)


def _is_failure(error: BaseException) -> bool:
    return error.code not in (0, None) if isinstance(error, SystemExit) else not isinstance(error, GeneratorExit)


@dataclass(frozen=True, slots=True)
class Shrunk:
    """What the survivors of a failure agree on."""

    context: Context
    """Their new group."""
    ranks: list[int]
    """For each new rank, its rank in the old group."""
    completed: int
    """The number of the last collective that all of them completed, counted from 1."""
