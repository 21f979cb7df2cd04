"""Sends the library's log to the logger `allfold`."""

import logging
import os
from collections.abc import Mapping

from allfold import _native

logger = logging.getLogger("allfold")


def forward(overrides: Mapping[str, str]) -> None:
    """Forwards the levels that the logger wants now, and always warnings. `ALLFOLD_LOG` prints them instead."""
    is_printed = overrides.get("ALLFOLD_LOG", os.environ.get("ALLFOLD_LOG", "")).strip()
    _native.forward_log(logging.CRITICAL if is_printed else min(logger.getEffectiveLevel(), logging.WARNING))


def emit(level: int, text: str) -> None:
    # The text may come from a peer, and must not control the terminal.
    logger.log(level, "%s", text.replace("\x1b", "\\x1b"))
