"""Hosts for benchmarks: network namespaces on a switch, each with a host name of its own."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SUBNET = "10.77.0"  # exists only inside the namespaces that `network` makes
HUB = "hub"  # the namespace of launchers, and of jobs on one host


@dataclass(frozen=True)
class Line:
    """What joins each host to the switch."""

    mbit: int = 1000  # each way
    rtt_ms: float = 0  # added between any two hosts

    def microseconds(self, payload: float) -> float:
        """The time for so many bytes, with their Ethernet, IP and TCP headers."""
        return payload * 1514 / 1448 * 8 / self.mbit


def peers() -> Path:
    """Builds the programs in `peers/` if they are stale, and returns their folder."""
    return Path(subprocess.check_output([Path(__file__).parent / "peers/setup"], text=True).strip())


def namespace(host: object) -> str:
    return f"peers{os.getpid()}-{host}"


def address(host: int) -> str:
    return f"{SUBNET}.{host + 1}"


def on_hub() -> list[str]:
    return ["ip", "netns", "exec", namespace(HUB)]


def on_host(host: object) -> list[str]:
    """A prefix that runs a command on `host`, which is a number or a shell variable that holds one."""
    rename = f'echo "host{host}" >/proc/sys/kernel/hostname'
    return ["unshare", "--uts", "sh", "-c", f'{rename} && exec ip netns exec "{namespace(host)}" "$@"', "sh"]


def run(*commands: str) -> None:
    for command in commands:
        subprocess.run(command.split(), check=True)


def shape(name: str, device: str, line: Line) -> None:
    run(f"tc -n {name} qdisc add dev {device} root tbf rate {line.mbit}mbit burst 128kb latency 20ms")


def join_by_bridge(hosts: int, line: Line) -> None:
    hub = namespace(HUB)
    run(f"ip -n {hub} link add net type bridge")
    for host in range(hosts):
        run(
            f"ip -n {hub} link add port{host} type veth peer name net netns {namespace(host)}",
            f"ip -n {hub} link set port{host} master net up",
        )
        shape(hub, f"port{host}", line)


@contextlib.contextmanager
def joined_with_delay(hosts: int, line: Line) -> Iterator[None]:
    # A port's number is the last byte of its address. Port 0 stays unused, and the hub comes last.
    members = [*range(hosts), HUB]
    arguments = [len(members) + 1, round(line.rtt_ms * 500), line.mbit]
    command = [*on_hub(), str(peers() / "time-switch"), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as switch:
        try:
            if not switch.stdout or not switch.stdout.readline():
                raise RuntimeError("the switch did not start")
            for port, member in enumerate(members, 1):
                # With one MAC address for all, no host needs ARP.
                settings = "name net address 02:00:00:00:00:01 arp off txqueuelen 4096"
                run(f"ip -n {namespace(HUB)} link set port{port} netns {namespace(member)} {settings}")
            yield
        finally:
            switch.kill()


@contextlib.contextmanager
def network(hosts: int, line: Line | None = None) -> Iterator[None]:
    """The hub with its private loopback, and `hosts` more namespaces."""
    line = line or Line()
    names = [namespace(member) for member in (*range(hosts), HUB)]
    with contextlib.ExitStack() as stack:
        for name in names:
            run(f"ip netns add {name}")
            stack.callback(run, f"ip netns del {name}")
            run(f"ip -n {name} link set lo up", f"ip netns exec {name} sysctl -q net.ipv4.tcp_congestion_control=reno")
        if hosts:
            if line.rtt_ms:
                stack.enter_context(joined_with_delay(hosts, line))
            else:
                join_by_bridge(hosts, line)
            for index, name in enumerate(names):
                run(f"ip -n {name} addr add {address(index)}/24 dev net", f"ip -n {name} link set net up")
                shape(name, "net", line)
        yield
