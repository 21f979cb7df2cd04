"""What differs between the versions of PyTorch.

From 2.14 a backend can be written in Python, and PyTorch puts it in a process group. Before that, Python can only
supply a whole process group, which is in `legacy`.
"""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import torch

from allfold._errors import Error

VERSION = tuple(map(int, torch.__version__.split(".")[:2]))
if VERSION < (2, 6):
    raise Error(f"allfold needs PyTorch 2.6 or later, and this is {torch.__version__}")

import torch.distributed as dist
from torch._C import _distributed_c10d as native
from torch.distributed import ProcessGroup, distributed_c10d

from allfold._torch.methods import Options

c10d: Any = distributed_c10d
"""PyTorch's module, for the names that only some versions have."""

HAS_PYTHON_BACKENDS = VERSION >= (2, 14)
CAN_SPLIT = hasattr(ProcessGroup, "split_group")

OTHER_NAMES = {
    "_allgather_base": "all_gather_single",
    "allgather_into_tensor_coalesced": "all_gather_single_coalesced",
    "gather_into_tensor": "gather_single",
    "_reduce_scatter_base": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_single_coalesced",
    "alltoall_base": "all_to_all_single",
    "_start_coalescing": "start_coalescing",
    "_end_coalescing": "end_coalescing",
    "_set_default_timeout": "set_timeout",
}
"""What some versions call the backend's methods."""

HIDDEN_WORK_METHODS = ["is_success", "exception", "_get_op_type", "_get_sequence_number", "timeout"]
"""Those that PyTorch's wrapper around a Work does not pass on."""
if VERSION < (2, 16):
    HIDDEN_WORK_METHODS += ["is_completed", "result", "source_rank", "_source_rank", "get_future_result"]

if TYPE_CHECKING or HAS_PYTHON_BACKENDS:

    class BackendBase(native.Backend):
        pass

    BackendOptions = native.Backend.Options
else:

    class BackendBase:
        def __init__(self, rank, size):
            pass

        def supports_tensor_alloc(self, device):
            return False

    class BackendOptions:
        def __init__(self, backend, timeout):
            self.backend, self._timeout = backend, timeout


class _Finished(dist.Work):
    def wait(self, timeout: object = None) -> bool:
        return True


FINISHED: dist.Work = native.FakeWork() if HAS_PYTHON_BACKENDS else _Finished()
"""For a caller that only waits for its work. From 2.14 it is PyTorch's own, which calls no Python."""


def blocks(options: Options) -> bool:
    """Whether the caller that gave these options waits at once."""
    if VERSION >= (2, 8):
        return not options.asyncOp
    # Here only the function in `torch.distributed` knows.
    frame = calling_function_of_c10d()
    return frame is not None and not frame.f_locals.get("async_op", True)


def calling_function_of_c10d() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame if frame and frame.f_globals is vars(c10d) else None


def backends_of_new_group() -> set[str]:
    """Their names, if the caller is PyTorch making a group. No version tells a backend what else the group has."""
    frame = calling_function_of_c10d()
    config = frame.f_locals.get("backend_config") if frame else None
    return set(config.get_device_backend_map().values()) if isinstance(config, c10d.BackendConfig) else set()


def premultiplier(op: dist.ReduceOp) -> float:
    return float(op.__getstate__()[1])  # type: ignore[index]


def unwrapped(backend: Any) -> Any:
    """The backend inside the wrapper of `TORCH_DISTRIBUTED_DEBUG=DETAIL`."""
    return getattr(backend, "wrapped_pg", backend)


def never_compile(code: CodeType) -> None:
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
    else:
        frames.skip_code(code)
