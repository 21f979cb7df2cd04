#!/usr/bin/env python3
"""Runs overlap.rs as two hosts on a 1 Gbit/s link. Build it first: cargo build --release --example bench_overlap"""

import os
import subprocess
import sys

from network import address, network, on_host

RANKS = 2


def main() -> None:
    job = {"WORLD_SIZE": str(RANKS), "MASTER_ADDR": address(0), "MASTER_PORT": "29500", "ALLFOLD_TIMEOUT": "60s"}
    with network(RANKS):
        ranks = [
            subprocess.Popen(
                [*on_host(rank), "target/release/examples/bench_overlap"],
                env=os.environ | job | {"RANK": str(rank), "ALLFOLD_HOST_ID": str(rank)},
            )
            for rank in range(RANKS)
        ]
        statuses = [rank.wait() for rank in ranks]
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
