"""The `@kernel` decorator, which replaces a Python function with a call of its machine code.

The machine code takes a list of 64-bit words, one for each argument: an integer, or the address of a numpy array.
"""

import ctypes
import struct
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from migrate.cql.native.parameters import KernelParameter

P = ParamSpec("P")
R = TypeVar("R", int, None)

_ENTRY_POINT = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p)
_loaders: list[Callable[[], object]] = []
_kernels: list[tuple[Callable[..., object], list[KernelParameter]]] = []


def kernel(*types: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compile the decorated function, or load its saved machine code, when it is first called.

    `types` are those of its parameters in numba's notation: "i8" for an integer, and for example "u1[::1]" or
    "i8[:, :]" for an array. A kernel returns an integer or nothing. It may not allocate memory or raise an exception,
    and nothing checks that its indexes are within bounds. It may call plain functions of its own module.
    """
    parameters = [KernelParameter.parse(text) for text in types]
    pack = struct.Struct(f"{len(types)}q").pack

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @cache
        def load() -> Callable[[bytes, bytes, bytes], Any]:
            from migrate.cql.native.loading import address_of

            return _ENTRY_POINT(address_of(function, parameters))

        @wraps(function)
        def call(*arguments: Any) -> Any:
            words = []
            for value, (_, dtype, dimensions, contiguous) in zip(arguments, parameters, strict=True):
                if not dimensions:
                    words.append(value)
                elif value.dtype != dtype or value.ndim != dimensions or (contiguous and not value.flags.c_contiguous):
                    raise TypeError(f"{function.__name__} takes {', '.join(types)}")
                else:
                    words.append(id(value))
            packed = pack(*words)
            return load()(packed, packed, packed)  # the entry point reads the list as three types

        _loaders.append(load)
        _kernels.append((function, parameters))
        return call  # type: ignore[return-value]

    return decorate


def load_kernels() -> None:
    """Load every kernel that has been imported, so that none stalls an event loop later and forked workers share
    them."""
    for load in _loaders:
        load()


def export_kernels(folder: Path) -> None:
    """Compile every kernel that has been imported into this folder, for a wheel."""
    from migrate.cql.native.loading import export

    for function, parameters in _kernels:
        export(function, parameters, folder)
