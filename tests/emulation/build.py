"""Compiles the CUDA sources for the CPU, against the stand-in headers in gpu/."""

import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CSRC = Path(__file__).parents[2] / "csrc"
GPU = Path(__file__).parent / "gpu"
COMPILER = "g++"
FLAGS = ["-std=c++20", "-g1", "-fno-strict-aliasing", "-fno-math-errno", "-U_FORTIFY_SOURCE"]
# For the kernels that take far longer to compile than to test, as each inlines every formula.
QUICK_BUILD = ["-Og", "-Dalways_inline=", "--param=asan-instrumentation-with-call-threshold=0"]
SANITIZERS = {
    "address": ["-fsanitize=address,undefined,bounds-strict", "-fno-sanitize-recover=all"],
    "thread": ["-fsanitize=thread"],
}


def kernel_files(csrc=CSRC):
    """Every CUDA source but the one that only asks the driver questions."""
    return [path for path in sorted(csrc.glob("cuda/**/*.cu")) if path.stem != "capabilities"]


def stem_of(source):
    return f"{source.parent.name}_{source.stem}"


def run(*command, cwd=None):
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def in_parallel(function, items):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


def compile_object(source, sanitizer, folder, csrc=CSRC):
    """Compiles one file into `folder`, unless its preprocessed text is as it was last time."""
    options = ["-O2"] if source.stem == "scheduler" else ["-O1", *SANITIZERS[sanitizer]]
    if source.parent.name == "batch":
        options += QUICK_BUILD
    command = [COMPILER, *FLAGS, *options, f"-I{GPU}", f"-I{csrc}", "-x", "c++", str(source)]
    target = folder / f"{stem_of(source)}.o"
    stamp = target.with_suffix(".sha256")
    digest = hashlib.sha256(f"{command}{run(*command, '-E')}".encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        stamp.unlink(missing_ok=True)
        run(*command, "-c", "-o", target)
        stamp.write_text(digest)
    return target


def compile_all(sanitizer, folder):
    sources = [*kernel_files(), *GPU.glob("*.cu"), *GPU.glob("*.cpp")]
    return in_parallel(lambda source: compile_object(source, sanitizer, folder), sources)


def link(objects, sanitizer, folder):
    program = folder / "server"
    run(COMPILER, *SANITIZERS[sanitizer], *objects, "-o", program)
    return program
