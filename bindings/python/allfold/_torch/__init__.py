"""The `torch.distributed` backend. Importing it starts no thread, so a process may fork afterwards."""

from collections.abc import Callable
from functools import cache
from typing import Any

from allfold._torch import dynamo, gloo, patches, registration
from allfold._torch.backend import create
from allfold._torch.names import ALLFOLD, GLOO


@cache
def register() -> None:
    """PyTorch calls this, through an entry point, when it first meets one of our names."""
    registration.register(ALLFOLD, create)
    registration.register_real_gloo(gloo.create_real)


def replace_gloo() -> None:
    register()
    registration.register(GLOO, create)
    gloo.replace_class()
    patches.report_gloo_s_name()


def make_group(helper: Callable[..., Any], *given: object, **named: object) -> object:
    """For the versions of PyTorch that need our help to make a group."""
    register()
    with gloo.real_class():
        return registration.make_group(helper, *given, **named)


dynamo.hide_our_functions()
