"""The table of a run."""

import pandas as pd

from benchmarks.harness import OURS, REFERENCE


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """One line per case: us beside its fastest peer."""
    lines = []
    for (work, shape), group in rows.groupby(["work", "shape"], sort=False):
        runners = group.set_index("runner")
        ours, peers = runners.loc[OURS], runners.drop([OURS, REFERENCE], errors="ignore")
        peer = peers.loc[peers.ms.idxmin()] if len(peers) else pd.Series(float("nan"), ours.index)
        floor = max(ours.flops / ours.flops_limit, ours.bytes / ours.bandwidth_limit)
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
                "× PyKeOps": runners.ms.get("PyKeOps", float("nan")) / ours.ms,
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
