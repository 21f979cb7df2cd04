"""Runs a function on several ranks. They are forked, so that each need not import PyTorch again."""

import faulthandler
import inspect
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import wait

import pytest

LOOPBACK = "127.0.0.1"
LIMIT = 90
FORK = multiprocessing.get_context("fork")


class RankFailed(AssertionError):
    pass


@dataclass(frozen=True)
class Rank:
    id: int
    size: int
    directory: str


class Job:
    """Ranks that each run `body(rank)`, with the variables that a launcher would set.

    A rank that has finished stays alive until the job ends, so that its exit is never what informs the others.
    """

    def __init__(self, body, size):
        self._directory = tempfile.TemporaryDirectory()
        # Bound but not listening, it keeps the port from all but a server that names it.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind((LOOPBACK, 0))
        self.port = self._reservation.getsockname()[1]
        if sys.platform != "linux":
            self._reservation.close()  # Other systems would refuse that server too.
        self.pids, self._pipes, self._logs, self._exit_codes = [], [], [], {}
        for index in range(size):
            reader, writer = FORK.Pipe(duplex=False)
            self._logs.append(f"{self._directory.name}/log{index}")
            sys.stdout.flush()
            if (pid := os.fork()) == 0:
                try:
                    self._run(Rank(index, size, self._directory.name), body, writer)
                finally:
                    os._exit(1)
            writer.close()
            self.pids.append(pid)
            self._pipes.append(reader)

    def _run(self, rank, body, pipe):
        for reader in self._pipes:
            reader.close()
        sys.stdout = sys.stderr = open(self._logs[rank.id], "w", buffering=1)  # noqa: SIM115 - it lasts until exit
        for descriptor in (1, 2):
            os.dup2(sys.stdout.fileno(), descriptor)
        faulthandler.enable(sys.stderr)
        faulthandler.register(signal.SIGUSR1, sys.stderr)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(2 * LIMIT)  # Even if the test's own process is killed, this one ends.
        os.environ.update(RANK=str(rank.id), WORLD_SIZE=str(rank.size), MASTER_ADDR=LOOPBACK)
        os.environ.update(MASTER_PORT=str(self.port), GLOO_SOCKET_IFNAME=socket.if_indextoname(1))
        try:
            pipe.send((True, body(rank)))
        except BaseException:  # noqa: BLE001 - the test's process raises it
            pipe.send((False, traceback.format_exc()))
        while True:
            signal.pause()

    def results(self, without=()):
        """What each rank returned. Raises as soon as one of them raises or dies."""
        pending = {pipe: index for index, pipe in enumerate(self._pipes) if index not in without}
        results, deadline = {}, time.monotonic() + LIMIT
        while pending:
            ready = wait(list(pending), max(deadline - time.monotonic(), 0))
            if not ready:
                self._dump_stacks(pending.values())
                raise self._failure(f"ranks {list(pending.values())} hang")
            for pipe in ready:
                index = pending.pop(pipe)
                try:
                    succeeded, results[index] = pipe.recv()
                except EOFError:
                    raise self._failure(f"rank {index} died with status {self.exit_code(index)}") from None
                if not succeeded:
                    raise self._failure(f"rank {index} raised:\n{results[index]}")
        return [results[index] for index in sorted(results)]

    def exit_code(self, index):
        """Waits for the rank's process to end."""
        if index not in self._exit_codes:
            self._exit_codes[index] = os.waitstatus_to_exitcode(os.waitpid(self.pids[index], 0)[1])
        return self._exit_codes[index]

    def signal(self, index, number):
        if index not in self._exit_codes:  # Until it is reaped, the pid is still ours.
            os.kill(self.pids[index], number)

    def log(self, index):
        with open(self._logs[index], errors="replace") as log:
            return log.read()

    def _dump_stacks(self, indices):
        for index in indices:
            self.signal(index, signal.SIGUSR1)
        time.sleep(0.5)

    def _failure(self, what):
        logs = (f"--- rank {index}\n{_abridged(log)}" for index in range(len(self.pids)) if (log := self.log(index)))
        return RankFailed("\n".join([what, *logs]))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for index in range(len(self.pids)):
            self.signal(index, signal.SIGKILL)
        for index, pipe in enumerate(self._pipes):
            self.exit_code(index)
            pipe.close()
        self._reservation.close()
        self._directory.cleanup()


def _abridged(log):
    """Without pytest's own frames, which would bury the first words of a crash."""
    return "\n".join(line for line in log.splitlines() if "/_pytest/" not in line and "/pluggy/" not in line)[-10_000:]


def run(body, size):
    with Job(body, size) as job:
        return job.results()


def on_ranks(size, join):
    """Makes a test of a function that each rank runs. It gets `join(rank)`, and then the test's parameters."""

    def decorate(body):
        def test(**parameters):
            joined = []  # A context would close when the function returned.
            run(lambda rank: joined.append(join(rank)) or body(joined[0], **parameters), size)

        signature = inspect.signature(body)
        test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        test.__name__ = body.__name__
        return test

    return decorate


@contextmanager
def interrupted():
    """Sends this process Ctrl-C once it has had time to block, which must end the block long before its timeout."""
    began = time.monotonic()
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        yield
    assert time.monotonic() - began < 10
