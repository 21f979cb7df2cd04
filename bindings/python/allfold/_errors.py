"""Everything that can go wrong. An error's attributes hold the same facts as its text."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Peer:
    """A rank and its process."""

    rank: int
    host: str
    pid: int

    def __str__(self) -> str:
        return f"rank {self.rank} ({self.host}, pid {self.pid})"


class Error(RuntimeError):
    """Why a call failed. Each subclass says what its `ranks` are. An attribute that does not apply is `None`."""

    ranks: tuple[int, ...] = ()
    operation: str | None = None
    """The name of the call that failed, where there is one."""
    sequence: int | None = None
    """Which collective of its group and tag that is, from 1."""


class RefusedError(Error, ValueError):
    """The call makes no sense, for this `reason`, and nothing was sent."""

    reason: str | None = None


class PeerLostError(Error):
    """The rank in `ranks`, which the call needs, has died, left or vanished. `cause` says which."""

    peer: Peer | None = None
    cause: str | None = None


class UnreachableError(PeerLostError):
    """`from_rank` could not connect to the rank in `ranks`, at this `address` and port."""

    from_rank: int | None = None
    address: tuple[str, int] | None = None


class TimedOutError(Error, TimeoutError):
    """The limit of `after` seconds passed. `ranks` never entered the call, or do not answer."""

    after: float | None = None


class MismatchError(Error):
    """The two `ranks` made these two different `calls` at the same point."""

    calls: tuple[str, str] | None = None


class MessageSizeError(Error):
    """The message from `rank` has `length` bytes, which does not suit an array of `capacity` bytes."""

    rank: int | None = None
    tag: int | None = None
    length: int | None = None
    capacity: int | None = None


class AbortedError(Error):
    """The `rank` in `ranks` ended the group on purpose, for this `reason`."""

    rank: int | None = None
    reason: str | None = None


class CancelledError(Error):
    """The request was cancelled before it finished."""


class ClosedError(Error):
    """The context has been closed, or this process was `forked` from the one that it belongs to."""

    forked: bool = False


class EvictedError(Error):
    """The `survivors`, who are also its `ranks`, shrank the group without this `rank`."""

    rank: int | None = None
    survivors: tuple[int, ...] = ()


class NoMajorityError(Error):
    """Only `ranks` `answered` a shrink, too few of the `possible` number to rule out a second group elsewhere."""

    answered: tuple[int, ...] = ()
    possible: int | None = None


class SettingError(Error, ValueError):
    """The setting `name` has a `value` other than `expected`, or is missing and needed for this `reason`."""

    name: str | None = None
    value: str | None = None
    expected: str | None = None
    reason: str | None = None


class RendezvousError(Error):
    """The ranks could not form a group. `ranks` are those at fault, where that is known.

    Either two of them have different `values` for `what`, or there is another `reason`.
    """

    what: str | None = None
    values: tuple[str, str] | None = None
    reason: str | None = None


class StoreError(Error):
    """The `store` failed for this `reason`, or these `keys` were still missing `after` so many seconds."""

    store: str | None = None
    reason: str | None = None
    keys: tuple[str, ...] = ()
    after: float | None = None


class LimitError(Error):
    """`what` has this `size`, which is over allfold's `limit`."""

    what: str | None = None
    size: int | None = None
    limit: int | None = None


class OperatingSystemError(Error):
    """The operating system refused an `action` for this `cause`."""

    action: str | None = None
    cause: str | None = None


class UnfinishedError(TimeoutError):
    """The timeout of a `Request.wait` has passed. The call carries on, so this is no `Error`."""


BAD_ARGUMENT = (TypeError, ValueError, OverflowError, BufferError, MemoryError)
"""What looking at a call's arguments raises if they are wrong."""


def is_from_the_call(error: Exception) -> bool:
    """Whether it came from a call that had its turn, and not from its arguments."""
    return isinstance(error, Error) or hasattr(error, "_interrupted_a_call")


def refusal(operation: str, cause: Exception, sequence: int | None = None) -> RefusedError:
    error = RefusedError(f"{operation} was refused: {cause}")
    error.operation, error.sequence, error.reason = operation, sequence, str(cause)
    return error


def refusing(operation: str, call: Callable[..., Any], *arguments: object) -> Any:
    """For a call that is no collective, and so has no turn to give up."""
    try:
        return call(*arguments)
    except BAD_ARGUMENT as error:
        if is_from_the_call(error):
            raise
        raise refusal(operation, error) from error


def in_a_line(error: BaseException) -> str:
    """As in `KeyError: 'shard'`, for other ranks to read."""
    text = " ".join("".join(traceback.format_exception_only(error)).split())
    return text.encode(errors="backslashreplace").decode()
