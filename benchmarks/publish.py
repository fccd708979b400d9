"""Makes the docs' tables and charts from the CSV files in benchmarks/results."""

import re
from pathlib import Path

import pandas as pd

from benchmarks import report

ROOT = Path(__file__).parents[1]
RESULTS, PAGE = ROOT / "benchmarks/results", ROOT / "docs/performance.md"


def _timings(card: Path) -> list[Path]:
    return [path for path in sorted(card.glob("*.csv")) if path.stem != "checks"]


def _runs(card: Path) -> pd.DataFrame:
    return pd.concat(pd.read_csv(path, dtype={"commit": str}) for path in _timings(card))


def _cpu_runs() -> pd.DataFrame:
    """cpu.csv, with the suites that were run apart in the place of its rows for the same cases."""
    runs, *apart = (
        pd.read_csv(path, dtype={"commit": str})
        for path in [RESULTS / "cpu.csv", *sorted(RESULTS.glob("cpu-*.csv"))]
    )
    for newer in apart:
        is_kept = ~(runs.work + runs["shape"]).isin(newer.work + newer["shape"])
        runs = pd.concat([runs[is_kept], newer])
    return runs


def _cards() -> list[Path]:
    return sorted(path.parent for path in RESULTS.glob("*/checks.csv") if _timings(path.parent))


def _markdown(runs: pd.DataFrame) -> str:
    def cell(value: float, form: str) -> str:
        return "" if pd.isna(value) else format(value, form)

    header = ["Work", "Shape", "µs", "Fastest peer", "× peer", "× textbook", "× PyKeOps"]
    header += ["MB", "Peer's MB", "Error", "% of limit"]
    rows = [header, ["---"] * len(header)]
    for line in report.summary(runs).to_dict("records"):
        rows.append(
            [
                *(line["work"], line["shape"], f"{1e3 * line['ms']:,.0f}", line["fastest peer"]),
                f"**{line['× peer']:.1f}**",
                *(cell(line.get(name), ".3g") for name in ("× textbook", "× PyKeOps")),
                *(cell(line[name], ",.0f") for name in ("MB", "peer MB")),
                cell(line["error"], ".0e"),
                cell(line["% of limit"], ".0f"),
            ]
        )
    title = f"{'; '.join(runs.machine.unique())}, at commit {', '.join(runs.commit.unique())}:\n\n"
    return title + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _put(device: str, tables: str) -> None:
    """Between that device's markers in the page."""
    between = rf"(?s)(?<=<!-- benchmarks\.publish {device} -->\n).*?(?=<!-- end -->)"
    PAGE.write_text(re.sub(between, lambda _: tables, PAGE.read_text("utf-8"), count=1), "utf-8")


def _chart(runs: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    table = report.summary(runs).dropna(subset="target")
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
    figure.suptitle(runs.machine.iloc[0], fontsize=10)
    figure.savefig(path, dpi=110)


def main() -> None:
    cpu = _cpu_runs()
    _put("cpu", f"\n{_markdown(cpu)}\n")
    _chart(cpu, ROOT / "docs/speed.png")
    if _cards():
        _put("gpu", "".join(f"\n{_markdown(_runs(card))}\n" for card in _cards()))
    for card in _cards():
        _chart(_runs(card), ROOT / f"docs/speed-{card.name}.png")


if __name__ == "__main__":
    main()
