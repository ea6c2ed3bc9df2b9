"""What this installation is and what it runs on."""

from fastcvx import _core

__version__ = "0.1.0"


def show_config() -> None:
    """Print the version, the CPU build in use, the default thread count and the libraries."""
    import platform
    from importlib.metadata import version

    from fastcvx._core.threads import thread_count

    print(f"fastcvx {__version__}")
    print(f"build: {_core.BUILD}")
    print(f"threads: {thread_count(None)}")
    print(f"python: {platform.python_version()} on {platform.system()} {platform.machine()}")
    for library in ("numpy", "scipy", "scikit-learn"):
        print(f"{library}: {version(library)}")
