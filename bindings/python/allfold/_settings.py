"""Keywords as the variables that they stand in for."""

import importlib.util
import os
import sys
from collections.abc import Mapping
from datetime import timedelta

_LAUNCHER_VARIABLES = {
    "rank": "RANK",
    "size": "WORLD_SIZE",
    "world_size": "WORLD_SIZE",
    "master_addr": "MASTER_ADDR",
    "master_port": "MASTER_PORT",
}
_TIMES = ("timeout", "stall_warning")


def variables(settings: Mapping[str, object]) -> dict[str, str]:
    return {
        _LAUNCHER_VARIABLES.get(name, f"ALLFOLD_{name.upper()}"): _text(name, value)
        for name, value in settings.items()
        if value is not None or name.endswith(_TIMES)
    }


def _text(name: str, value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and name.endswith(_TIMES):
        return f"{value:.9f}".rstrip("0").rstrip(".")
    if isinstance(value, os.PathLike) and name == "store":
        return f"file://{os.path.abspath(os.fsdecode(value))}"
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def may_use_mpi4py() -> bool:
    """Whether MPICH's launcher has started this process, and mpi4py is there to use it too."""
    return "PMI_FD" in os.environ and ("mpi4py" in sys.modules or importlib.util.find_spec("mpi4py") is not None)
