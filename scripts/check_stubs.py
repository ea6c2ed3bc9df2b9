"""Run stubtest on the stubs of the compiled modules.

fastcvx/_core/NAME.pyi describes _NAME_baseline and _NAME_v3, so stubtest needs NAME as an alias.
"""

import sys
from pathlib import Path

from mypy import stubtest

from fastcvx import _core

modules = {
    f"fastcvx._core.{source.stem}": _core.load(source.stem, _core.BUILD)
    for source in Path("csrc").rglob("*.pyx")
}
for module in modules.values():
    del module.__test__  # Cython's table of doctests.
sys.modules.update(modules)
arguments = stubtest.parse_options([*modules, "--mypy-config-file", "pyproject.toml"])
sys.exit(stubtest.test_stubs(arguments))
