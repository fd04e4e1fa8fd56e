"""Compiles the kernels that a copy needs while the package is built, so that the first command need not.

A wheel gets the machine code for the kind of processor that builds it. On any other, kernels compile at first use.
"""

import importlib
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_NEEDED = "llvmlite", "numba", "numpy", "platformdirs"  # by migrate.cql.native
_MODULES = "migrate.cql.kernels", "migrate.cluster.tokens", "migrate.wire.splice"  # these import only numpy


class KernelsHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [each for each in self.metadata.core.dependencies if each.startswith(_NEEDED)]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)
        for module in _MODULES:
            importlib.import_module(module)
        from migrate.cql.native import export_kernels, load_kernels

        self._folder = TemporaryDirectory()
        if version == "editable":
            load_kernels()  # which saves them beside their sources
        else:
            export_kernels(Path(self._folder.name))
            build_data["force_include"][self._folder.name] = "migrate/cql/native/compiled"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
