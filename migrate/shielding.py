"""Waits for work that must go on even if the caller is cancelled."""

import asyncio
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def shielded(work: asyncio.Future[_Result]) -> asyncio.Future[_Result]:
    """Like `asyncio.shield`, but an error that comes after every caller was cancelled is not printed as a traceback."""
    work.add_done_callback(_take_error)
    return asyncio.shield(work)


def _take_error(work: asyncio.Future[Any]) -> None:
    if not work.cancelled():
        work.exception()
