"""Runs small Python functions, called kernels, as machine code.

numba compiles each kernel once, and its object code is saved. From then on llvmlite loads it, without numba. Importing
numba and reading its own cache would cost every process half a second and 70 MB, which is ten times as much.

This package imports nothing else of the toolkit.
"""

from migrate.cql.native.calling import export_kernels, kernel, load_kernels

__all__ = ["export_kernels", "kernel", "load_kernels"]
