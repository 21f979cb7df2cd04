"""What a context can tell about itself, before or after a failure."""

from dataclasses import dataclass, field

from allfold._errors import Peer


@dataclass(frozen=True, slots=True, kw_only=True)
class Traffic:
    """What has passed between this process and one peer, in all the groups that share their connection."""

    peer: Peer
    link: str | None
    """`"local"`, `"shm"`, `"tcp"`, `"tls"` or `"rdma"`, or `None` if nothing has needed a link yet."""
    sent: int
    """Bytes of messages sent to it, without their headers."""
    received: int
    """Bytes of messages received from it."""
    waited: float
    """Seconds that callers spent idle, waiting on it. To find a slow rank, use `allfold trace` instead."""
    reconnections: int
    """How often a connection to it has been made again after a reset."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CallRecord:
    """One of a rank's last few collectives."""

    operation: str
    """Its name."""
    sequence: int
    """Which collective of its group and tag it is, from 1."""
    tag: int
    """The tag that it was numbered under."""
    call: str
    """Its name and arguments, as in `all_reduce(1024 x f32, sum)`."""
    finished: bool
    """Whether this rank did all its part, or refused the call."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CallStatus:
    """A call that some ranks have entered and not finished."""

    operation: str
    """Its name."""
    sequence: int | None
    """Which collective of its group and tag it is, from 1. Other calls have no number."""
    tag: int
    """The tag that a collective is numbered under, or a message's own."""
    call: str
    """Its name and arguments, as in `all_reduce(1024 x f32, sum)`."""
    waited: float
    """The most seconds that a rank has been in it."""
    waiting: tuple[int, ...]
    """The ranks that are in it."""
    late: tuple[int, ...]
    """For a collective, the ranks that answer and have not entered it. For another call, those that it waits for."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RankStatus:
    """One rank of a group."""

    peer: Peer
    state: str
    """`"answering"`; `"silent"` if it is stopped, cut off or dead; `"left"`; or `"unknown"` if it could not be asked."""
    activity: str
    """What it is doing or last did, in words that follow its name. They may change between versions."""


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupStatus:
    """What the ranks of a group were doing when `Context.group_status` asked. It prints as `allfold status` does."""

    id: int
    """Tells the group from others. It is the same on all its ranks."""
    calls: list[CallStatus]
    """The calls in progress, with the longest wait first."""
    ranks: list[RankStatus]
    """Every rank, in order."""
    failure: str | None
    """Why the group has ended, if it has."""
    _text: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self._text
