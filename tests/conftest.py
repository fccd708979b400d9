import functools
import os
from pathlib import Path

import pytest
import torch

from shallow_ext import _C

GPUS = ["cuda"] if torch.cuda.is_available() else []


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under pytest-xdist, one worker compiles the emulation, and one reads the machine code."""
    for item in items:
        for fixture in {"compiled", "cubins"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=[*_C.supported_isas(), *GPUS])
def target(request):
    """A device, once for each instruction set that this machine has and once for its GPU."""
    before = _C.active_isa()
    if request.param != "cuda":
        _C.cap_isa(request.param)
    yield "cuda" if request.param == "cuda" else "cpu"
    _C.cap_isa(before)


@pytest.fixture(params=["cpu", *GPUS])
def device(request):
    return request.param


@pytest.fixture
def threads():
    """Sets torch's thread count for the length of a test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def skipping(monkeypatch):
    """Skips far pairs at any size, unless it is called with another setting."""
    choose = functools.partial(monkeypatch.setenv, "SHALLOW_EXT_SKIP")
    choose("1")
    return choose


@pytest.fixture(scope="session")
def real_data():
    if "SHALLOW_EXT_DATA" not in os.environ:
        pytest.skip("SHALLOW_EXT_DATA does not name the folder of real data sets")
    return Path(os.environ["SHALLOW_EXT_DATA"])
