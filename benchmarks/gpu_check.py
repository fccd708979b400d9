"""Builds, tests, sanitizes and times the CUDA kernels, offline.

Run it from the checkout: `python benchmarks/gpu_check.py [STAGE ...]`. It builds in place against
the installed torch and installs nothing. `--device cpu` rehearses it without a GPU.
"""

import argparse
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import torch

ROOT = Path(__file__).resolve().parents[1]
STAGE_LIMIT = 570  # seconds
SANITIZERS = ["memcheck", "racecheck"]
SUITES = ["rbf", "rbf_linear", "forms", "far_pairs", "second_order", "gibbs", "units", "training"]
STAGES = ["build", "tests", *SANITIZERS, *SUITES]
PYTHON = [sys.executable, "-u"]


def command_of(stage: str, device: str, out: Path, commit: str) -> list[str]:
    if stage == "build":
        return [*PYTHON, "setup.py", "-q", "egg_info", "build_ext", "--inplace"]
    if stage == "tests":
        chosen = "cuda or test_gpu" if device == "cuda" else "not baseline and not avx2"
        workers = ["-n", "8"] if device == "cuda" and importlib.util.find_spec("xdist") else []
        ignored = ["--ignore=tests/emulation", "--ignore=tests/test_building.py"]
        return [*PYTHON, "-m", "pytest", "-q", "--tb=short", *workers, *ignored, "-k", chosen]
    if stage in SANITIZERS:
        sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
        options = ["--tool", stage, "--error-exitcode", "1", "--kernel-name", "kns=shallow_ext"]
        small = [*PYTHON, "-m", "benchmarks.small_cases", device]
        return [sanitizer, *options, *small] if device == "cuda" else small
    options = ["--device", device, "--commit", commit, "--csv", str(out / f"{stage}.csv")]
    return [*PYTHON, "-m", "benchmarks", "--suites", stage, *options]


def run(command: list[str], environment: dict[str, str], log: Path) -> str:
    """The verdict. The output goes to `log` as it comes."""
    if not shutil.which(command[0]):
        log.write_text(f"{Path(command[0]).name} was not found\n")
        return "not run"
    with (
        log.open("w") as file,
        subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=file, stderr=file, start_new_session=True
        ) as process,
    ):
        try:
            return "failed" if process.wait(STAGE_LIMIT) else "passed"
        except subprocess.TimeoutExpired:
            return "timed out"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # with its compilers


def record(path: Path, row: dict[str, object]) -> None:
    """Replaces the stage's row, and keeps those of the other stages."""
    earlier = pd.read_csv(path, dtype=str).to_dict("records") if path.exists() else []
    rows = {entry["stage"]: entry for entry in [*earlier, row]}
    pd.DataFrame(rows[stage] for stage in STAGES if stage in rows).to_csv(path, index=False)


def last_line(*command: str) -> str:
    found = shutil.which(command[0]) and subprocess.run(command, cwd=ROOT, capture_output=True)
    return found.stdout.decode().strip().rpartition("\n")[2] if found else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"default: {' '.join(STAGES)}")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, help="default: benchmarks/results/<the card's name>")
    parser.add_argument("--commit", default=last_line("git", "describe", "--always", "--dirty"))
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"{min(unknown)} is not one of the stages: {' '.join(STAGES)}")
    if on_gpu and not torch.cuda.is_available():
        parser.error("torch sees no GPU; rehearse with --device cpu")
    if not options.commit:
        parser.error("git does not know this folder, so give --commit")
    card = torch.cuda.get_device_name() if on_gpu else "CPU rehearsal"
    out = (options.out or ROOT / "benchmarks/results" / re.sub(r"\W+", "-", card).lower()).resolve()
    logs = ROOT / "build/gpu_check"
    for folder in (out, logs):
        folder.mkdir(parents=True, exist_ok=True)
    major, minor = torch.cuda.get_device_capability() if on_gpu else (9, 0)
    environment = os.environ | {
        "SHALLOW_EXT_CUDA": "1" if on_gpu else "auto",
        "TORCH_CUDA_ARCH_LIST": f"{major}.{minor}",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    }
    labels = {"card": card, "torch": torch.__version__, "nvcc": last_line("nvcc", "--version")}
    verdicts = set()
    for stage in options.stages or STAGES:
        # torch's allocator would hide an overrun inside one of its large blocks.
        uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if stage == "memcheck" else {}
        start, log = time.monotonic(), logs / f"{stage}.log"
        command = command_of(stage, options.device, out, options.commit)
        verdicts.add(verdict := run(command, environment | uncached, log))
        seconds, lines = (
            round(time.monotonic() - start),
            log.read_text(errors="replace").splitlines(),
        )
        summary = lines[-1].strip("= ") if lines and stage != "build" else ""
        row = {"stage": stage, "verdict": verdict, "seconds": seconds, "summary": summary}
        record(out / "checks.csv", row | labels | {"commit": options.commit})
        print(f"{stage}: {verdict} in {seconds} s. {summary}", flush=True)
        if verdict != "passed":
            print(*lines[-30:], sep="\n", flush=True)
    print(f"The results are in {out}, and the stages' output in {logs}")
    return int(verdicts != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
