"""The table and the chart of a run."""

from pathlib import Path

import pandas as pd

from benchmarks.harness import OURS, REFERENCE


def summary(rows: pd.DataFrame, flops_limit: float, bandwidth_limit: float) -> pd.DataFrame:
    """One line per case: us beside its fastest peer."""
    lines = []
    for (work, shape), group in rows.groupby(["work", "shape"], sort=False):
        runners = group.set_index("runner")
        ours, peers = runners.loc[OURS], runners.drop([OURS, REFERENCE], errors="ignore")
        peer = peers.loc[peers.ms.idxmin()] if len(peers) else pd.Series(float("nan"), ours.index)
        floor = max(ours.flops / flops_limit, ours.bytes / bandwidth_limit)
        lines.append(
            {
                "work": work,
                "shape": shape,
                "ms": ours.ms,
                "fastest peer": peer.name,
                "peer ms": peer.ms,
                "× peer": peer.ms / ours.ms,
                "target": ours.target,
                "× textbook": runners.ms.get("textbook", float("nan")) / ours.ms,
                "× reference": runners.ms.get(REFERENCE, float("nan")) / ours.ms,
                "MB": ours.peak_mb,
                "peer MB": peer.peak_mb,
                "error": ours.error,
                "peer error": peer.error,
                "% of limit": 1e5 * floor / ours.ms if floor else None,
            }
        )
    return pd.DataFrame(lines).dropna(axis=1, how="all")


def as_text(table: pd.DataFrame) -> str:
    def number(value: float) -> str:
        return (
            f"{value:.0f}" if value >= 100 else f"{value:.3g}" if value >= 1e-4 else f"{value:.0e}"
        )

    return (
        table.infer_objects()
        .to_string(index=False, float_format=number, na_rep="")
        .replace("0e+00", "    0")
    )


def chart(table: pd.DataFrame, machine: str, path: Path) -> None:
    from matplotlib.figure import Figure

    table = table.dropna(subset="target")
    table = table[table.work != "rbf forward"].iloc[::-1]
    figure = Figure(figsize=(9, 1.2 + 0.27 * len(table)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(table.work + ":  " + table["shape"], table["× peer"], color="#2a6f97")
    axes.bar_label(bars, fmt="%.1f×", padding=3, fontsize=8)
    axes.axvline(1, color="#444444", linewidth=1)
    axes.set_xlabel("times as fast as the fastest peer")
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.margins(x=0.08, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(machine, fontsize=10)
    figure.savefig(path, dpi=110)
