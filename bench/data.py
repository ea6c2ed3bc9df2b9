"""Where the benchmarks find public data, and a disk cache for what is slow to prepare."""

import os
from pathlib import Path

import joblib
import pytest

from bench.harness import CACHE

cached = joblib.Memory(CACHE, verbose=0).cache


def data_file(name):
    """The path of a public data set that is not part of the repository, or a skipped test."""
    if not os.environ.get("FASTCVX_DATA"):
        pytest.skip("set FASTCVX_DATA to the folder of public data sets")
    return Path(os.environ["FASTCVX_DATA"], name)
