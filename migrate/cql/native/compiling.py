"""Compiles a kernel into object code that needs neither numba nor Python to run.

Only the documented interfaces of numba are used. The kernel is wrapped in a C callback (`numba.cfunc`) that rebuilds
its arrays from raw pointers, and llvmlite turns the LLVM code of that callback into an object file.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.lib.stride_tricks import as_strided

from migrate.cql.native.parameters import KernelParameter

# The positions of three fields of numpy's PyArrayObject, in words. Its layout is part of numpy's stable ABI. The
# machine code reads the fields itself, because reading them in Python would cost 2 µs for each array.
_DATA = object.__basicsize__ // 8
_SHAPE, _STRIDES = _DATA + 2, _DATA + 3

# The caller passes one list of words three times, because numba cannot cast a pointer. The entry point reads the list
# as integers, as arrays whose fields point to data, and as arrays whose fields point to a shape or to strides.
_ENTRY_SIGNATURE = types.int64(
    types.CPointer(types.int64),
    types.CPointer(types.CPointer(types.voidptr)),
    types.CPointer(types.CPointer(types.CPointer(types.int64))),
)


def object_code(function: Callable[..., object], parameters: Sequence[KernelParameter], machine: Any) -> bytes:
    """Return an object file for `machine` whose only exported symbol has the name of `function`."""
    entry = _entry_point(function, parameters)
    module = llvm.parse_assembly(entry.inspect_llvm())
    # With everything else internal, LLVM inlines the kernel into the entry point. It can then drop the reference
    # counting and the reporting of exceptions, which call into numba's runtime and which a kernel never reaches.
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name == entry.native_name:
            symbol.name = function.__name__
        elif not symbol.is_declaration:
            symbol.linkage = llvm.Linkage.internal
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    # An unresolved symbol would crash the process that loads the code, without a word about which kernel is at fault.
    if outside := [each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")]:
        raise TypeError(
            f"The kernel {function.__name__} may not allocate memory or raise an exception, but it calls "
            f"{', '.join(outside)}."
        )
    return bytes(machine.emit_object(module))


def _entry_point(function: Callable[..., object], parameters: Sequence[KernelParameter]) -> Any:
    """Compile a C callback that unpacks the arguments and calls the kernel.

    It is written as source text because numba cannot loop over arguments of different types.
    """
    _allow_calls_from(function, set())
    arguments = ", ".join(_argument(position, each) for position, each in enumerate(parameters))
    scope: dict[str, Any] = {
        # With numpy's error model, a division has no check for zero that could raise an exception.
        "kernel": register_jitable(error_model="numpy")(function),
        "or_zero": _or_zero,
        "carray": numba.carray,
        "as_strided": as_strided,
        "np": np,
    }
    exec(f"def entry(integers, data, axes): return or_zero(kernel({arguments}))", scope)
    return numba.cfunc(_ENTRY_SIGNATURE)(scope["entry"])


def _allow_calls_from(function: Callable[..., object], seen: set[object]) -> None:
    """Let numba compile the plain functions of the same module that this one calls, without reference counting."""
    for name in _names_used(function.__code__):
        helper = function.__globals__.get(name)
        if inspect.isfunction(helper) and helper.__module__ == function.__module__ and helper not in seen:
            seen.add(register_jitable(error_model="numpy", _nrt=False)(helper))
            _allow_calls_from(helper, seen)


def _names_used(code: CodeType) -> Iterator[str]:
    """Yield the global names in a function's code, and in that of the functions which it defines."""
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_used(inner)


@register_jitable  # type: ignore[untyped-decorator]
def _or_zero(result: int | None) -> int:
    if result is None:
        return 0
    return result


def _argument(position: int, parameter: KernelParameter) -> str:
    """Return the expression with which the entry point reads one argument."""
    if not parameter.dimensions:
        return f"integers[{position}]"

    def axes(field: int) -> str:
        return "(" + "".join(f"axes[{position}][{field}][{axis}], " for axis in range(parameter.dimensions)) + ")"

    data, dtype = f"data[{position}][{_DATA}]", f"np.{parameter.dtype.name}"
    if parameter.contiguous:
        return f"carray({data}, {axes(_SHAPE)}, {dtype})"
    return f"as_strided(carray({data}, 1, {dtype}), {axes(_SHAPE)}, {axes(_STRIDES)})"
