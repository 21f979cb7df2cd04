"""Every message, each declared once for blocking and non-blocking use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar

from allfold import _objects
from allfold._calls import Calls
from allfold._native import Message
from allfold._request import Received

if TYPE_CHECKING:
    from allfold._native import _Array

Sources: TypeAlias = int | Sequence[int] | None
"""One rank, any of several, or any other rank."""

Nothing = TypeVar("Nothing")
Envelope = TypeVar("Envelope")
Bytes = TypeVar("Bytes")
Value = TypeVar("Value")


def as_received(facts: tuple[int, int, int, int]) -> Received:
    return Received(*facts)


class Messages(Calls, Generic[Nothing, Envelope, Bytes, Value]):
    """The type's parameters are what the kinds of call return.

    A receive takes the oldest message from `source` under `tag`, where `None` means any. A `Message` from `claim` may
    stand in for both. With several sources it fails once all are lost, or with `fail_on_loss` once one has died.
    """

    def send(self, array: _Array, to: int, tag: int = 0, *, synchronous: bool = False) -> Nothing:
        """Sends the array's elements to rank `to`. Messages from one rank under one tag arrive in order.

        A `synchronous` send finishes only once a receive has the message.
        """
        nothing: Nothing = self._call("send", self._operations.send, array, to, tag, synchronous)
        return nothing

    def recv(
        self, array: _Array, source: Sources | Message = None, tag: int | None = 0, *, fail_on_loss: bool = False
    ) -> Envelope:
        """Receives into the front of `array`, and says what came."""
        make = self._operations.recv
        received: Envelope = self._call("recv", make, array, source, tag, fail_on_loss, convert=as_received)
        return received

    def recv_bytes(self, source: Sources | Message = None, tag: int | None = 0, *, fail_on_loss: bool = False) -> Bytes:
        """Gives a message of any length as `bytes`."""
        make = self._operations.recv_bytes
        data: Bytes = self._call("recv_bytes", make, source, tag, fail_on_loss, convert=lambda it: bytes(it[0]))
        return data

    def probe(self, source: Sources = None, tag: int | None = 0, *, fail_on_loss: bool = False) -> Envelope:
        """Waits for a message, and says what it is. It stays for a receive."""
        found: Envelope = self._call("probe", self._operations.probe, source, tag, fail_on_loss, convert=as_received)
        return found

    def send_object(self, value: object, to: int, tag: int = 0) -> Nothing:
        """Sends anything that can be pickled, for `recv_object`. Large arrays inside it are not copied."""
        send, timeout = self._membership.parts.send, self._group.timeout
        steps = self._prepared("send_object", lambda: send(self._starting, timeout, _objects.dump(value), to, tag))
        nothing: Nothing = self._follow_steps(steps, lambda _: None)
        return nothing

    def recv_object(
        self, source: Sources | Message = None, tag: int | None = 0, *, fail_on_loss: bool = False
    ) -> Value:
        """Gives what `send_object` has sent. Unpickling can run any code, so this trusts the sender."""
        head = self._prepared("recv_object", self._starting.recv_bytes, source, tag, fail_on_loss)
        steps = self._membership.parts.receive(head, self._group.timeout)
        value: Value = self._follow_steps(steps, _objects.load_messages)
        return value
