"""Times shallow_ext beside its peers. docs/performance.md gives the method."""

import argparse
import importlib
import math
import statistics
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch

from benchmarks import machine, report
from benchmarks.harness import Case, measure

SUITES = {
    "rbf": "rbf.layer_cases",
    "rbf_linear": "rbf.network_cases",
    "forms": "forms.cases",
    "far_pairs": "far_pairs.cases",
    "gibbs": "gibbs.cases",
    "units": "units.cases",
    "kernels": "rbf.kernel_cases",
    "second_order": "second_order.cases",
    "training": "training.cases",
    "interfaces": "interfaces.cases",
    "sweep": "sweep.cases",
    "commands": "commands.cases",
}
DEFAULT_SUITES = ["gibbs", "rbf_linear", "rbf", "training"]


def _cases(options: argparse.Namespace) -> Iterator[Case]:
    skipped = ("compiled", "PyKeOps", "JAX") if options.no_compile else ()
    for suite in options.suites:
        module, function = SUITES[suite].split(".")
        for case in getattr(importlib.import_module(f"benchmarks.{module}"), function)(
            options.device
        ):
            if options.only in f"{case.work} {case.shape}":
                case.runners = {
                    n: run for n, run in case.runners.items() if not n.startswith(skipped)
                }
                yield case


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=DEFAULT_SUITES)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--no-compile", action="store_true", help="skip the slow-to-start peers")
    parser.add_argument("--seed", type=int, default=0, help="for the data, and the sweep's shapes")
    parser.add_argument("--time-limit", type=float, default=math.inf, help="seconds")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--only", default="", help="run the cases whose work and shape hold this text"
    )
    parser.add_argument("--csv", type=Path, default=Path("benchmark.csv"), help="a row per runner")
    parser.add_argument("--commit", default="", help="to record in the CSV")
    options = parser.parse_args()

    warnings.filterwarnings("ignore", "Sparse CSR")
    torch.set_num_threads(options.threads)
    torch.set_float32_matmul_precision("highest")
    torch.manual_seed(options.seed)
    rows, name = [], machine.describe(options.device)
    deadline = time.monotonic() + options.time_limit
    limits = machine.flops_limit(options.device), machine.bandwidth_limit(options.device)
    labels = {
        "machine": name,
        "commit": options.commit,
        "flops_limit": limits[0],
        "bandwidth_limit": limits[1],
    }
    for case in _cases(options):
        if time.monotonic() > deadline:
            print("Out of time: the remaining cases were not run.")
            break
        print(f"{case.work}: {case.shape}", flush=True)
        torch.compiler.reset()  # or the peers would hit the limit on recompiling
        rows += measure(case, options.device, options.rounds)
        pd.DataFrame(rows).assign(**labels).to_csv(options.csv, index=False, float_format="%.4g")
    if not rows:
        parser.error(f"no case holds {options.only!r}")
    table = report.summary(pd.DataFrame(rows).assign(**labels))
    print(f"\n{name}: {limits[0] / 1e9:.0f} GFLOP/s, {limits[1] / 1e9:.0f} GB/s")
    print(report.as_text(table))
    if "× peer" in table:
        mean = statistics.geometric_mean(table["× peer"].dropna())
        print(f"Geometric mean over the fastest peers: {mean:.2f}×")


if __name__ == "__main__":
    main()
