"""Everything that can go wrong."""


class Error(RuntimeError):
    """Why a call failed. Each subclass says what its `ranks` are."""

    ranks: tuple[int, ...] = ()
    operation: str | None = None
    """The name of the call that failed, where there is one."""


class RefusedError(Error, ValueError):
    """The call makes no sense, and nothing was sent."""


class PeerLostError(Error):
    """The rank in `ranks`, which the call needs, has died, left or vanished."""


class UnreachableError(PeerLostError):
    """The rank in `ranks` could not be connected to."""


class TimedOutError(Error, TimeoutError):
    """The time limit passed. `ranks` never entered the call, or do not answer."""


class MismatchError(Error):
    """The two `ranks` made different calls at the same point."""


class MessageSizeError(Error):
    """The message from the rank in `ranks` does not suit the array that was to receive it."""


class AbortedError(Error):
    """The rank in `ranks` ended the group on purpose."""


class CancelledError(Error):
    """The request was cancelled before it finished."""


class ClosedError(Error):
    """The context has been closed, or belongs to the process that this one was forked from."""


class EvictedError(Error):
    """`ranks` shrank the group without this rank."""


class NoMajorityError(Error):
    """Only `ranks` answered a shrink, too few to rule out a second group elsewhere."""


class SettingError(Error, ValueError):
    """A setting is missing, or has a value that cannot be used."""


class RendezvousError(Error):
    """The ranks could not form a group. `ranks` are those at fault, where that is known."""


class StoreError(Error):
    """The store failed."""


class UnfinishedError(TimeoutError):
    """`Request.wait` ran out of patience. The call carries on, so this is no `Error`."""


BAD_ARGUMENT = (TypeError, ValueError, OverflowError, BufferError)
"""What looking at a call's arguments can raise."""


def refusal(operation: str, cause: Exception) -> RefusedError:
    error = RefusedError(f"{operation} was refused: {cause}")
    error.operation = operation
    return error
