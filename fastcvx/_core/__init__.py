"""The compiled kernels, in the best build that this CPU can run.

``_core.linear`` is csrc/linear.pyx in the build in use, and so on for each kernel module. Look
kernels up at call time (``_core.linear.name(...)``), so that tests can swap the build.
"""

import importlib
import importlib.util
import os
from types import ModuleType
from typing import Any

from fastcvx._core import forks

_SUFFIXES = {"baseline": "baseline", "x86-64-v3": "v3"}


def load(name: str, build: str) -> ModuleType:
    """The kernel module `name` in `build`. Those of csrc/once have only a baseline build."""
    for suffix in (_SUFFIXES[build], "baseline"):
        module = f"{__name__}._{name}_{suffix}"
        if importlib.util.find_spec(module) is not None:
            return importlib.import_module(module)
    raise ImportError(
        f"fastcvx's compiled module {name!r} is missing from {__path__[0]}. Install a wheel, "
        "or build this source tree with `pip install -e .`"
    )


BUILDS = ("baseline", "x86-64-v3") if load("cpu", "baseline").has_v3() else ("baseline",)
BUILD = os.environ.get("FASTCVX_ISA") or BUILDS[-1]
if BUILD not in BUILDS:
    raise ImportError(f"FASTCVX_ISA is {BUILD!r}, but this CPU runs only {' and '.join(BUILDS)}")


def __getattr__(name: str) -> Any:
    if not os.path.exists(os.path.join(__path__[0], f"{name}.pyi")):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with forks.postponed():
        module = globals()[name] = load(name, BUILD)
    return module
