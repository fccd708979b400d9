"""Importing the compiled libraries, and what is in them."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import shallow_ext
from shallow_ext import _C, build_info
from shallow_ext._core import library

WORK = "import torch; print(shallow_ext.RBF(2, 300)(torch.rand(3000, 2)).isfinite().all().item())"


def python(script, cwd=None, **variables):
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    return (done.stdout + done.stderr).strip()


def test_the_instruction_set_can_be_capped():
    script = "import shallow_ext; print(shallow_ext.build_info()['cpu_isa'])"
    assert python(script, SHALLOW_EXT_CPU_ISA="baseline") == "baseline"
    assert "must be baseline, avx2 or avx512" in python(script, SHALLOW_EXT_CPU_ISA="sse")


@pytest.mark.parametrize("order", ["sklearn.cluster, shallow_ext", "shallow_ext, sklearn.cluster"])
def test_beside_scikit_learn(order):
    assert python(f"import {order}; sklearn.cluster.k_means([[0], [1], [2]], 2); {WORK}") == "True"


def test_from_a_checkout_without_the_library(tmp_path):
    shutil.copytree(
        shallow_ext.__path__[0], tmp_path / "shallow_ext", ignore=shutil.ignore_patterns("*.so")
    )
    installed = str(Path(_C.__file__).parents[1])
    assert python(f"import shallow_ext; {WORK}", tmp_path, PYTHONPATH=installed) == "True"


def test_a_missing_library_is_an_error():
    assert "`pip install .`" in python(
        "import sys; sys.modules['shallow_ext._C'] = None; import shallow_ext"
    )


def test_a_gpu_without_kernels_warns_once(monkeypatch):
    monkeypatch.setattr(library, "cuda_kernels_fit", lambda index: False)
    monkeypatch.setattr(library, "_checked_gpus", {})
    tensor = SimpleNamespace(is_cpu=False, is_cuda=True, device=SimpleNamespace(index=0))
    with pytest.warns(UserWarning, match="SHALLOW_EXT_CUDA=1 pip install") as caught:
        assert not any(library.use_kernels(tensor) for _ in range(3))
    assert len(caught) == 1


def test_other_devices_use_the_reference():
    assert not library.use_kernels(SimpleNamespace(is_cpu=False, is_cuda=False, is_meta=False))


@pytest.mark.skipif(os.environ.get("SHALLOW_EXT_CUDA") != "1", reason="CUDA was not required")
def test_the_cuda_kernels_were_built():
    assert all(re.fullmatch(r"sm_\d+", name) for name in build_info()["cuda_architectures"] or [""])


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("objdump"), reason="needs x86-64 and objdump"
)
def test_wide_instructions_stay_in_private_functions():
    """A shared inline function with one could be the copy that an older processor runs."""
    listing = subprocess.check_output(
        ["objdump", "-dC", "--no-show-raw-insn", _C.__file__], text=True
    )
    functions = [text for text in listing.split("\n\n") if re.search(r"%[yz]mm|\tvfm", text)]
    assert len(functions) > 100
    assert [
        f.split("\n")[0] for f in functions if "(anonymous namespace)" not in f.split("\n")[0]
    ] == []
