"""Loads the machine code of a kernel, and compiles it first if it has not been saved yet.

A wheel brings the code of the kernels that a copy needs. Other code is saved beside its source, or in the user's cache
folder if the installation is read-only. The name of the file has a digest of the source and of the kind of processor,
so code that is stale or would not run here is never loaded.
"""

import hashlib
import inspect
import os
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from migrate.cql.native.parameters import KernelParameter

_FROM_WHEEL = Path(__file__).with_name("compiled")
# What x86-64-v3 adds to the first processors of its family. Nearly every one since 2015 has them all.
_V3_FEATURES = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"

_lock = threading.Lock()  # LLVM is not thread-safe
_engines: list[Any] = []  # code lasts as long as the engine that loaded it


def address_of(function: Callable[..., object], parameters: Sequence[KernelParameter]) -> int:
    """Return the address of the kernel's entry point in this process."""
    with _lock:
        source, name = Path(inspect.getfile(function)), _file_name(function)
        code = _read(chain([_FROM_WHEEL], _folders(source)), name)
        if code is None:
            code = _compile(function, parameters)
            for folder in _folders(source):  # If none can be written, each process compiles for itself.
                with suppress(OSError):
                    _write(folder / name, code)
                    break
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        return int(engine.get_function_address(function.__name__))


def export(function: Callable[..., object], parameters: Sequence[KernelParameter], folder: Path) -> None:
    """Compile the kernel into a file in this folder."""
    with _lock:
        _write(folder / _file_name(function), _compile(function, parameters))


def _compile(function: Callable[..., object], parameters: Sequence[KernelParameter]) -> bytes:
    from migrate.cql.native.compiling import object_code

    return object_code(function, parameters, _machine())


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(_processor(), opt=3, jit=True)


@cache
def _processor() -> str:
    """Return LLVM's name for a class of processors that includes this one, or "" for the whole family."""
    with suppress(RuntimeError):  # LLVM cannot list the features on every system
        features = llvm.get_host_cpu_features()
        if all(features.get(each) for each in _V3_FEATURES.split()):
            return "x86-64-v3"
    return ""


def _file_name(function: Callable[..., object]) -> str:
    return f"{function.__name__}.{_digest(Path(inspect.getfile(function)))}.kernel"


@cache
def _digest(source: Path) -> str:
    # The size of an object's header, which some builds of Python change, decides where the code finds an array's data.
    digest = hashlib.sha256(f"{llvm.get_process_triple()} {_processor()} {object.__basicsize__}".encode())
    for path in (source, *sorted(Path(__file__).parent.glob("*.py"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _folders(source: Path) -> Iterator[Path]:
    yield source.with_name("__pycache__")
    import platformdirs

    yield platformdirs.user_cache_path("keyspaces-migrate") / "kernels"


def _read(folders: Iterator[Path], name: str) -> bytes | None:
    for folder in folders:
        with suppress(OSError, zlib.error):  # compressed for the checksum, since damaged code would crash the process
            return zlib.decompress((folder / name).read_bytes())
    return None


def _write(path: Path, code: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.write_bytes(zlib.compress(code))
    partial.replace(path)
