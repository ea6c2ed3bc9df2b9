"""Compile each kernel module in csrc/ once per CPU build.

FASTCVX_CHECKED=1 turns on Cython's bounds checks.
"""

import os
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

MSVC = sys.platform == "win32"
CHECKED = os.environ.get("FASTCVX_CHECKED") == "1"
SOURCES = Path("csrc")
GENERATED = Path("build", "checked" if CHECKED else "generated")
SHARED_RUNTIME = "fastcvx._core._cython_runtime"

# No -ffast-math: it breaks NaN checks and, when linked, flushes subnormals for the whole process.
FLAGS = (
    ["/O2", "/openmp:experimental"]
    if MSVC
    else ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd", "-fno-wrapv"]
)
BUILDS = {"baseline": []}
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    BUILDS["v3"] = ["/arch:AVX2"] if MSVC else ["-march=x86-64-v3", "-ffp-contract=fast"]


def extension(name, sources, flags):
    return Extension(
        name,
        [str(source) for source in sources],
        include_dirs=[str(SOURCES)],
        depends=[str(header) for header in SOURCES.rglob("*.h")],
        extra_compile_args=FLAGS + flags,
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=True,
    )


def wrapped(source, build):
    """The extension that compiles `source` for `build`, through a one-line wrapper."""
    wrapper = GENERATED / f"_{source.stem}_{build}.pyx"
    if not wrapper.exists():
        wrapper.parent.mkdir(parents=True, exist_ok=True)
        wrapper.write_text(f'include "{source.relative_to(SOURCES).as_posix()}"\n')
    return extension(f"fastcvx._core.{wrapper.stem}", [wrapper], BUILDS[build])


def compiled(extensions):
    return cythonize(
        [extension(SHARED_RUNTIME, [GENERATED / "_cython_runtime.c"], []), *extensions],
        include_path=[str(SOURCES)],
        shared_utility_qualified_name=SHARED_RUNTIME,
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    )


def kernels():
    """csrc/*.pyx for every build, and csrc/once/*.pyx, which gains nothing from vector units."""
    return [
        *(wrapped(source, build) for source in sorted(SOURCES.glob("*.pyx")) for build in BUILDS),
        *(wrapped(source, "baseline") for source in sorted(SOURCES.glob("once/*.pyx"))),
    ]


if __name__ == "__main__":
    setup(
        ext_modules=compiled(kernels()),
        options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": True}},
    )
