"""The emulation catches what it is there to catch."""

import contextlib
import shutil

import pytest
import torch
from emulation import build, calls
from emulation.emulator import Emulator, KernelFault
from emulation.rbf_checks import check_rbf, points
from emulation.rbm_checks import check_chain, model, ratings

# In the order of gpu/faults.cu: the sanitizer to run under, and what its report must say.
FAULTS = {
    "too many threads": ("address", "invalid configuration"),
    "empty grid": ("address", "invalid configuration"),
    "too many blocks": ("address", "too large for a CUDA grid"),
    "too much shared memory": ("address", "invalid configuration"),
    "default stream": ("address", "not the current stream"),
    "misaligned load": ("address", "misaligned address"),
    "misaligned store": ("address", "misaligned address"),
    "beyond shared memory": ("address", "AddressSanitizer"),
    "lane outside its mask": ("address", "missing from its own mask"),
    "source outside the mask": ("address", "outside its mask"),
    "skipped barrier": ("address", "deadlock"),
    "assumed lockstep": ("thread", "data race"),
    "race between blocks": ("thread", "data race"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_broken_rules(servers, fault):
    sanitizer, report = FAULTS[fault]
    with pytest.raises(KernelFault, match=report):
        servers(sanitizer).call("fault", torch.float32, list(FAULTS).index(fault))


@pytest.fixture
def mutant(compiled, tmp_path):
    """The emulation with one edit to one kernel file."""

    def edited(sanitizer, name, old, new):
        csrc = shutil.copytree(build.CSRC, tmp_path / "csrc")
        source = csrc / "cuda" / name
        assert source.read_text().count(old) == 1
        source.write_text(source.read_text().replace(old, new))
        objects = [path for path in compiled(sanitizer) if path.stem != build.stem_of(source)]
        objects.append(build.compile_object(source, sanitizer, tmp_path, csrc))
        return contextlib.closing(Emulator(build.link(objects, sanitizer, tmp_path)))

    return edited


def test_a_removed_barrier(mutant):
    with (
        mutant(
            "thread", "rbf/direct/forward.cu", "await_copies();", "ptx::wait_for_copies();"
        ) as gpu,
        pytest.raises(KernelFault, match="data race"),
    ):
        calls.rbf(gpu, *points(70, 9, 3))


def test_an_off_by_one_past_the_end(mutant):
    with (
        mutant(
            "address", "primitives/column_sums.cu", "row < rows.end()", "row <= rows.end()"
        ) as gpu,
        pytest.raises(KernelFault, match="heap-buffer-overflow"),
    ):
        check_chain(gpu, ratings(2, 9, 0.5), calls.compressed, *model(9, 5)[:3])


def test_an_off_by_one_that_leaves_an_output_unwritten(mutant):
    with (
        mutant(
            "address", "primitives/partial_sums.cu", "element >= size", "element >= size - 1"
        ) as gpu,
        pytest.raises(AssertionError, match="off by nan"),
    ):
        check_rbf(gpu, points(130, 5, 2))
