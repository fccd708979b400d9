"""What nvcc makes of the float32 kernels for an H100."""

import importlib.metadata
import importlib.util
import re
import shutil
from pathlib import Path

import pytest
from emulation import build

LOAD, STORE, SHARED, TENSOR_CORES = "LDG.E.128", "STG.E.128", "LDS.128", "HMMA.1688.F32.TF32"
PRODUCT = {LOAD, STORE, SHARED, TENSOR_CORES}
COPY, FRAGMENTS = "LDGSTS.E", {"LDGSTS.E.BYPASS.128", "LDSM.16.M88.4", "HMMA.16816.F32"}
HOT_KERNELS = {
    "direct_forward": {COPY, SHARED, STORE},
    "direct_backward": {COPY, SHARED},
    "direct_linear": {COPY, SHARED},
    "fused_mma_forward": {*FRAGMENTS, STORE},
    "fused_mma_linear": {*FRAGMENTS, TENSOR_CORES},
    "fused_mma_backward": FRAGMENTS,
    "gemm_forward": PRODUCT,
    "gemm_backward": PRODUCT,
    "gemm_gradients": PRODUCT,
    "batch_reduce": {LOAD},
    "batch_values": {LOAD},
    "batch_backward": {LOAD},
    "batch_directional": {LOAD},
    "nearby_copy": set(),
    "multiply_tiles": PRODUCT,
    "hidden_layer": PRODUCT,
    "visible_layer": PRODUCT,
    "row_chain": {SHARED},
    "unit_rows": set(),
    "update": {LOAD, STORE},
    "catch_up": {LOAD, STORE},
}


# These keep as many sums as there are registers, so their largest forms spill a few (in bytes).
STACK_FRAMES = {
    "direct_linear": 16,
    "direct_backward": 96,
    "fused_mma_linear": 24,
    "fused_mma_backward": 128,
    "row_chain": 24,
    "batch_backward": 32,
}


def tool(name):
    """From the toolkit, or else from NVIDIA's package."""
    packages = importlib.metadata.distributions(name=f"nvidia-cuda-{name}")
    files = [file.locate() for package in packages for file in package.files or []]
    found = shutil.which(name) or next((f for f in files if Path(f).name == name), None)
    return found or pytest.skip(f"{name} is missing: pip install nvidia-cuda-{name}")


@pytest.fixture(scope="module")
def cubins(tmp_path_factory):
    """Those of the installed library."""
    if not (library := importlib.util.find_spec("shallow_ext._C_cuda")):
        pytest.skip("the CUDA kernels are not built")
    folder = tmp_path_factory.mktemp("cubins")
    build.run(tool("cuobjdump"), "--extract-elf", "all", library.origin, cwd=folder)
    return sorted(folder.glob("*.sm_90.cubin")) or pytest.skip("they are not built for sm_90")


@pytest.fixture(scope="module")
def frames(cubins):
    """The bytes of stack of each kernel, by its mangled name."""
    report = "".join(build.run(tool("cuobjdump"), "--dump-resource-usage", c) for c in cubins)
    return dict(re.findall(r"Function (\w+):\s+REG:\d+ STACK:(\d+)", report))


@pytest.fixture(scope="module")
def listings(cubins):
    """The SASS of each kernel, by its mangled name."""
    nvdisasm = tool("nvdisasm")
    texts = build.in_parallel(lambda cubin: build.run(nvdisasm, "--print-code", cubin), cubins)
    _, *parts = re.split(r"^\.text\.(\w+):$", "".join(texts), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def float_variants(kernel, by_name):
    found = [
        value for name, value in by_name.items() if re.search(f"{len(kernel)}{kernel}I[fL]", name)
    ]
    assert found
    return found


@pytest.mark.parametrize("kernel", HOT_KERNELS)
def test_spills(frames, kernel):
    assert max(map(int, float_variants(kernel, frames))) <= STACK_FRAMES.get(kernel, 0)


@pytest.mark.parametrize("kernel", HOT_KERNELS)
def test_wide_loads_and_stores(listings, kernel):
    for listing in float_variants(kernel, listings):
        assert not {name for name in HOT_KERNELS[kernel] if name not in listing}


def test_no_floating_point_atomics(listings):
    atomics = set(re.findall(r"\b(?:ATOM|RED)[GS]?\.[\w.]+", "".join(listings.values())))
    assert atomics
    assert all("EXCH" in name for name in atomics)
