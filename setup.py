"""Builds the two compiled libraries. docs/installing.md describes the environment variables."""

import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from torch.utils import cpp_extension

CSRC = Path("csrc")
# LibTorch's stable ABI as of 2.10: one binary runs under that torch and every later one.
SHARED_FLAGS = ["-O3", "-std=c++17", "-DTORCH_TARGET_VERSION=0x020a000000000000"]
HOST_FLAGS = ["-g0", "-fvisibility=hidden", "-fno-math-errno", "-ffp-contract=fast", "-Wno-psabi"]
DEFAULT_ARCHITECTURES = ["75", "80", "90", "100", "120"]
OLDEST_NVCC, OLDEST_ARCHITECTURE = (12, 0), 70


def sources(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in CSRC.glob(pattern))


def include_folders() -> list[str]:
    # Without the pybind11 package, as in an offline build, torch's own copy of it serves.
    pybind11 = importlib.util.find_spec("pybind11")
    own = [str(Path(pybind11.origin).parent / "include")] if pybind11 else []
    return [str(CSRC.resolve()), *own, *cpp_extension.include_paths()]


def torch_extension(name: str, files: list[str], flags: list[str], **options: object) -> Extension:
    # Not CppExtension, which also links libraries that a CUDA torch has and a CPU torch lacks.
    return Extension(
        name,
        files,
        include_dirs=include_folders(),
        library_dirs=cpp_extension.library_paths(),
        libraries=["torch_cpu"],
        language="c++",
        extra_compile_args={"cxx": SHARED_FLAGS + HOST_FLAGS, "nvcc": SHARED_FLAGS + flags},
        **options,
    )


def output_of(*command: str) -> str:
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


class NoCuda(Exception):
    """Why the CUDA kernels cannot be built."""


def find_nvcc() -> str:
    home = os.environ.get("CUDA_HOME")
    candidates = [*([f"{home}/bin/nvcc"] if home else []), "nvcc", "/usr/local/cuda/bin/nvcc"]
    problems = []
    for nvcc in dict.fromkeys(filter(None, map(shutil.which, candidates))):
        if not (problem := problem_with(nvcc)):
            return nvcc
        problems.append(f"{nvcc} {problem}")
    raise NoCuda("; ".join(problems) or "nvcc was not found: put it on PATH or set CUDA_HOME")


def problem_with(nvcc: str) -> str | None:
    try:
        release = re.search(r"release (\d+)\.(\d+)", output_of(nvcc, "--version"))
        if release and tuple(map(int, release.groups())) < OLDEST_NVCC:
            return f"is {release[0]}, but must be {OLDEST_NVCC[0]}.{OLDEST_NVCC[1]} or later"
        with tempfile.TemporaryDirectory() as folder:  # it may refuse this machine's C++ compiler
            host = ["-ccbin", os.environ["CC"]] if "CC" in os.environ else []  # as torch passes it
            output_of(nvcc, *host, "-std=c++17", "-x", "cu", "-c", os.devnull, "-o", f"{folder}/o")
    except (OSError, subprocess.CalledProcessError) as error:
        return f"does not work: {getattr(error, 'output', None) or error}".strip()
    return None


def visible_gpus() -> set[int]:
    """Their architectures, as in 86. The torch that builds may have no CUDA, so the driver says."""
    try:
        listing = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    except (OSError, subprocess.CalledProcessError):
        return set()
    return {int(a + b) for a, b in re.findall(r"^(\d+)\.(\d)$", listing, re.MULTILINE)}


def cuda_architectures(nvcc: str) -> list[str]:
    if listed := os.environ.get("TORCH_CUDA_ARCH_LIST"):
        names = [name.removesuffix("+PTX") for name in re.split(r"[;, ]+", listed.strip())]
        if not all(re.fullmatch(r"\d+\.\d[af]?", name) for name in names):
            sys.exit(f"TORCH_CUDA_ARCH_LIST is {listed!r}, but must hold numbers, as in '8.6;9.0'")
        return sorted({name.replace(".", "").rstrip("af") for name in names}, key=int)
    listing = re.findall(r"compute_(\d+)$", output_of(nvcc, "--list-gpu-arch"), re.MULTILINE)
    known = {number for number in map(int, listing) if number >= OLDEST_ARCHITECTURE}
    if not (gpus := visible_gpus()):
        return [number for number in DEFAULT_ARCHITECTURES if int(number) in known]
    # A card that is newer than nvcc runs the PTX of the newest that it knows.
    chosen = {max(number for number in known if number <= gpu) for gpu in gpus if gpu >= min(known)}
    if not chosen:
        raise NoCuda(
            f"{nvcc} builds them for sm_{min(known)} and up, but the GPU is sm_{max(gpus)}"
        )
    return [str(number) for number in sorted(chosen)]


def cuda_extension(nvcc: str) -> Extension:
    # nvcc on PATH may be a wrapper script, so ask it where the toolkit and its libraries are.
    plan = output_of(nvcc, "--dryrun", "-x", "cu", os.devnull)
    top = re.search(r"^#\$ TOP=(.+)$", plan, re.MULTILINE)
    cpp_extension.CUDA_HOME = top[1] if top else str(Path(nvcc).parents[1])
    os.environ["PYTORCH_NVCC"] = nvcc
    # The runtime is linked statically and no CUDA part of torch is, so their versions may differ.
    cpp_extension._check_cuda_version = lambda *_: None

    numbers = cuda_architectures(nvcc)
    flags = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers]
    flags.append(f"-gencode=arch=compute_{numbers[-1]},code=compute_{numbers[-1]}")
    # Under a CPU-only torch, ninja does not track nvcc's headers. A changed flag rebuilds instead.
    headers = b"".join(
        Path(path).read_bytes() for path in sources("common/**/*.h", "cuda/*.h", "cuda/**/*.cuh")
    )
    flags += [f"-DSHALLOW_HEADERS={hashlib.sha256(headers).hexdigest()[:16]}", "--threads=2"]
    search = [f"-L{path}" for path in re.findall(r'-L"?([^\s"]+)', plan) if "stubs" not in path]
    return torch_extension(
        "shallow_ext._C_cuda",
        sources("cuda/*.cpp", "cuda/**/*.cu"),
        [*flags, "-Xcompiler=-fvisibility=hidden"],
        extra_link_args=[*search, "-lcudart_static", "-ldl", "-lrt", "-Wl,--exclude-libs,ALL"],
    )


def extensions() -> list[Extension]:
    cpu = torch_extension("shallow_ext._C", sources("*.cpp", "ops/*.cpp", "cpu/*.cpp"), [])
    wish = os.environ.get("SHALLOW_EXT_CUDA", "auto")
    if wish not in ("auto", "0", "1"):
        sys.exit(f"SHALLOW_EXT_CUDA is {wish!r}, but must be 0 (skip), 1 (require) or auto")
    try:
        return [cpu] if wish == "0" else [cpu, cuda_extension(find_nvcc())]
    except NoCuda as cause:
        if wish == "1":
            sys.exit(f"SHALLOW_EXT_CUDA=1, but {cause}")
        print(f"shallow_ext: building no CUDA kernels, since {cause}", file=sys.stderr)
        return [cpu]


if __name__ == "__main__":
    setup(ext_modules=extensions(), cmdclass={"build_ext": cpp_extension.BuildExtension})
