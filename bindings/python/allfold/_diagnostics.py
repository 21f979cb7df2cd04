"""What a context can tell about itself, before or after a failure."""

from dataclasses import dataclass

from allfold._errors import Peer


@dataclass(frozen=True, slots=True)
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
    """Seconds that callers spent idle, waiting on it. It may only have been passing on another rank's delay."""
    reconnections: int
    """How often a connection to it has been made again after a reset."""


@dataclass(frozen=True, slots=True)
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
