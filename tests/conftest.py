import os
from pathlib import Path

import pytest

from fastcvx import _core


@pytest.fixture(params=_core.BUILDS)
def each_build(request, monkeypatch):
    """Run the test once on each CPU build that this machine can execute."""
    for stub in Path(_core.__file__).parent.glob("[a-z]*.pyi"):
        monkeypatch.setitem(vars(_core), stub.stem, _core.load(stub.stem, request.param))
    return request.param


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets that are not part of the repository."""
    if not os.environ.get("FASTCVX_DATA"):
        pytest.skip("set FASTCVX_DATA to the folder of public data sets")
    return Path(os.environ["FASTCVX_DATA"])
