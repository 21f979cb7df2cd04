"""Runs at the end of every `import torch`. It imports allfold only if the user has asked for it, and never raises."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

_VARIABLE = "ALLFOLD_REPLACE_GLOO"
_ON, _OFF = ("on", "true", "yes", "1"), ("", "off", "false", "no", "0")
_FIRST_WITH_PYTHON_BACKENDS = 14


def load() -> None:
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if not hasattr(c10d, "_new_process_group_helper"):
        return
    value = os.environ.get(_VARIABLE, "")
    replaces = value.strip().lower() not in _OFF
    if replaces:
        try:
            _replace_gloo(value)
        except Exception as error:  # noqa: BLE001 - only a program that makes a group should fail
            _intercept_groups(c10d, _raiser(error))
            return
    major, minor = sys.modules["torch"].__version__.split(".")[:2]
    if (int(major), int(minor)) < (2, _FIRST_WITH_PYTHON_BACKENDS):
        _intercept_groups(c10d, _make_group if replaces else _make_group_if_named)


def _replace_gloo(value: str) -> None:
    from allfold import SettingError

    if value.strip().lower() not in _ON:
        raise SettingError(f'{_VARIABLE}="{value}" is not valid: expected on, true, yes or 1, or off, false, no or 0')
    from allfold._torch import replace_gloo

    replace_gloo()


def _intercept_groups(c10d: Any, make: Callable[..., object]) -> None:
    """Has every group made by `make(helper, *arguments)`, where `helper` is PyTorch's function for that."""
    helper = c10d._new_process_group_helper
    c10d._new_process_group_helper = wraps(helper)(lambda *given, **named: make(helper, *given, **named))


def _raiser(error: Exception) -> Callable[..., object]:
    def fail(*_: object, **__: object) -> object:
        raise error

    return fail


def _make_group_if_named(helper: Callable[..., object], *given: object, **named: object) -> object:
    backend = str(given[3] if len(given) > 3 else named.get("backend")).lower()
    if "allfold" in backend or "real_gloo" in backend:
        return _make_group(helper, *given, **named)
    return helper(*given, **named)


def _make_group(helper: Callable[..., object], *given: object, **named: object) -> object:
    from allfold._torch import make_group

    return make_group(helper, *given, **named)
