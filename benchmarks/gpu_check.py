"""Builds, tests, sanitizes and times the CUDA kernels, offline and in under 8 minutes.

Run it from the checkout: `python benchmarks/gpu_check.py`. It builds in place against the installed
torch and installs nothing. `--device cpu` rehearses it without a GPU.
"""

import argparse
import datetime
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch

ROOT = Path(__file__).resolve().parents[1]
BUDGET = 465  # seconds, for all stages together
SMALL_CASES = "benchmarks.small_cases"


class Stage(NamedTuple):
    name: str
    command: list[str]
    limit: float  # seconds


def run(stage: Stage, limit: float, environment: dict[str, str]) -> tuple[str, str]:
    """The stage's verdict and its output."""
    if not shutil.which(stage.command[0]):
        return "NOT RUN", f"{stage.command[0]} is not on PATH"
    pipes = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "errors": "replace",
    }
    with subprocess.Popen(
        stage.command, cwd=ROOT, env=environment, start_new_session=True, **pipes
    ) as process:
        try:
            output = process.communicate(timeout=max(limit, 1))[0]
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
            os.killpg(process.pid, signal.SIGKILL)  # with its compilers, which hold the pipe open
            if isinstance(stop, KeyboardInterrupt):
                raise
            return "TIMED OUT", process.communicate()[0]
    return "FAILED" if process.returncode else "passed", output


def stages(device: str, out: Path) -> list[Stage]:
    python = [sys.executable, "-u"]
    # The files with kernels under test.
    folders = [
        "tests/functional",
        "tests/layers",
        "tests/recommender",
        "tests/training/test_trainer.py",
        "tests/ops",
    ]
    chosen = "cuda or test_gpu" if device == "cuda" else "not baseline and not avx2"
    workers = ["-n", "6"] if device == "cuda" and importlib.util.find_spec("xdist") else []
    small = [*python, "-m", SMALL_CASES, device]
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    timing = [*python, "-m", "benchmarks", "--device", device, "--rounds", "5"]
    return [
        Stage("build", [*python, "setup.py", "-q", "egg_info", "build_ext", "--inplace"], 130),
        Stage("small cases", small, 20),
        Stage(
            "tests",
            [*python, "-m", "pytest", "-q", "--tb=short", *workers, "-k", chosen, *folders],
            110,
        ),
        *(
            Stage(
                tool,
                [
                    sanitizer,
                    "--tool",
                    tool,
                    "--error-exitcode",
                    "1",
                    "--kernel-name",
                    "kns=shallow_ext",
                    *small,
                ]
                if device == "cuda"
                else small,
                45,
            )
            for tool in ("memcheck", "racecheck")
        ),
        # Eager peers first, so that there are figures even if compiling runs out of time.
        Stage(
            "benchmark, eager peers",
            [*timing, "--no-compile", "--csv", str(out / "eager.csv"), "--time-limit", "50"],
            80,
        ),
        Stage(
            "benchmark, all peers",
            [*timing, "--csv", str(out / "all.csv"), "--time-limit", "{left}"],
            BUDGET,
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, help="default: benchmarks/results/<the card's name>")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU; rehearse with --device cpu")
    on_gpu = options.device == "cuda"
    card = torch.cuda.get_device_name() if on_gpu else "CPU rehearsal"
    out = (options.out or ROOT / "benchmarks/results" / re.sub(r"\W+", "-", card).lower()).resolve()
    out.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {
        "SHALLOW_EXT_CUDA": "1" if on_gpu else "auto",
        "TORCH_CUDA_ARCH_LIST": "{}.{}".format(
            *(torch.cuda.get_device_capability() if on_gpu else (9, 0))
        ),
        "PYTHONPATH": str(ROOT),
    }
    report = [f"# {card}\n\n{datetime.date.today()}, torch {torch.__version__}\n"]
    deadline, verdicts = time.monotonic() + BUDGET, []
    for stage in stages(options.device, out):
        start = time.monotonic()
        left = deadline - start
        stage = stage._replace(
            command=[part.replace("{left}", str(int(left) - 60)) for part in stage.command]
        )
        # torch's allocator would hide an overrun inside one of its large blocks.
        uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if stage.name == "memcheck" else {}
        verdict, output = run(stage, min(stage.limit, left), environment | uncached)
        verdicts.append(verdict)
        heading = f"{stage.name}: {verdict} ({time.monotonic() - start:.0f} s)"
        print(heading, flush=True)
        quiet = stage.name == "build" and verdict == "passed"
        report.append(
            f"## {heading}\n\n" + ("" if quiet else f"```\n{output[-12000:].strip()}\n```\n")
        )
        (out / "report.md").write_text("\n".join(report))
    print(f"The results are in {out}")
    return int(set(verdicts) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
