"""Store the peer comparison in results.json, and write its tables and chart into the manual.

``python -m bench.report`` redraws them from the stored results.
"""

import json
import os
import platform
import statistics
from importlib import metadata

from bench.harness import ROOT, isolated

RESULTS = ROOT / "bench" / "results.json"
PAGE = ROOT / "docs" / "benchmarks.md"
CHART = ROOT / "docs" / "benchmarks.png"
START, END = "<!-- results: written by bench/report.py -->", "<!-- end of results -->"
LOGISTIC, MEAN_TARGET = "Logistic regression", 10
FIRST_GROUPS = [LOGISTIC, "Sequences"]
PACKAGES = """numpy scipy scikit-learn scikit-learn-intelex liblinear-multicore glum cyanure skglm
statsmodels python-crfsuite hmmlearn copt dask-ml""".split()  # noqa: SIM905


def machine():
    import cpuinfo
    import scipy.linalg  # noqa: F401  (loads BLAS)
    from threadpoolctl import threadpool_info

    from fastcvx import _core

    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    blas = {f"{pool['internal_api']} {pool.get('architecture', '')}" for pool in threadpool_info()}
    return {
        "CPU": f"{cpuinfo.get_cpu_info()['brand_raw']}, {os.cpu_count()} cores",
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "fastcvx build": _core.BUILD,
        "BLAS kernel": ", ".join(sorted(blas)),
        "Versions": ", ".join(f"{p} {installed[p]}" for p in PACKAGES if p in installed),
    }


def record(rows):
    """Replace the stored rows that were measured again, and keep the others."""
    stored = json.loads(RESULTS.read_text())["comparisons"] if RESULTS.exists() else {}
    results = {"machine": isolated(machine), "comparisons": stored | rows}
    RESULTS.write_text(json.dumps(results, indent=1, default=float) + "\n")
    publish()


def publish():
    results = json.loads(RESULTS.read_text())
    groups = {group: {} for group in FIRST_GROUPS}
    for workload, row in results["comparisons"].items():
        groups.setdefault(row["group"], {})[workload] = row
    groups = {group: rows for group, rows in groups.items() if rows}
    lines = [line for group, rows in groups.items() for line in table(group, rows)]
    lines += [
        "### Machine",
        "",
        *(f"- {key}: {value}" for key, value in results["machine"].items()),
    ]
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(START)
    page = "\n".join([before + START, *lines, END + rest.partition(END)[2]])
    PAGE.write_text(page, encoding="utf-8")
    draw(groups)


def digits(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def amount(figures, by):
    if by == "bytes":
        return f"{digits(figures[by] / 1e6)} MB"
    if by == "passes":
        return f"{figures[by]:.0f} passes"
    scale, unit = next(u for u in [(1, "s"), (1e-3, "ms"), (0, "µs")] if figures[by] >= u[0])
    return f"{digits(figures[by] / (scale or 1e-6))} {unit}"


def verdict(ratio, target, by="seconds"):
    """The ratio and target cells. A target under 1 is a limit on cost, and reads best inverted."""
    missed = "" if ratio >= target else ", **missed**"
    if target < 1:
        what = {"bytes": "size", "seconds": "time"}.get(by, by)
        return f"**{digits(1 / ratio)}×** the {what} | at most {1 / target:.3g}×{missed}"
    return f"**{digits(ratio)}×** | {target:.3g}×{missed}"


def table(group, rows):
    yield from [f"### {group}", ""]
    yield "| Workload | fastcvx | Passes | Objective | Against | Theirs | Ratio | Target |"
    yield "|---|--:|--:|--:|---|--:|--:|--:|"
    for workload, row in rows.items():
        ours, by = row["fastcvx"], row.get("by", "seconds")
        cells = [
            workload,
            amount(ours, by),
            f"{ours['passes']:.4g}" if "passes" in ours else "",
            f"{ours['objective']:.7g}" if "objective" in ours else "",
            row["against"],
            amount(row["others"][row["against"]], by),
            verdict(row["ratio"], row["target"], by),
        ]
        yield f"| {' | '.join(cells)} |"
    if group == LOGISTIC:
        mean = statistics.geometric_mean(row["ratio"] for row in rows.values())
        yield f"| Geometric mean | | | | | | {verdict(mean, MEAN_TARGET)} |"
    yield ""


def draw(groups):
    """One bar for each comparison with a peer in the groups of the two main jobs."""
    from matplotlib.figure import Figure

    bars = [
        (group, workload, row)
        for group in FIRST_GROUPS
        for workload, row in sorted(groups.get(group, {}).items(), key=lambda r: -r[1]["ratio"])
        if row["is_peer"]
    ]
    if not bars:
        return
    figure = Figure(figsize=(8.5, 1 + 0.26 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = dict(zip(FIRST_GROUPS, ["#2a6fb0", "#d9822b"], strict=True))
    legend = {}
    for place, (group, _, row) in enumerate(bars):
        ratio = row["ratio"]
        legend[group] = axes.barh(place, ratio - 1, left=1, height=0.7, color=colours[group])
        label = f"  {digits(ratio)}×  {row['against']}"
        axes.text(max(ratio, 1), place, label, va="center", fontsize=8, parse_math=False)
    ratios = [row["ratio"] for _, _, row in bars]
    low, high = min(1, 0.9 * min(ratios)), max(2, *ratios)
    ticks = [tick for tick in (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000) if low <= tick <= 2 * high]
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(bars)), [bar[1] for bar in bars], fontsize=9, parse_math=False)
    axes.set(xlim=(low, high * (high / low) ** 0.45), ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlabel("Speed-up over the fastest peer at equal accuracy (log scale)")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.legend(
        legend.values(), legend.keys(), loc="outside upper center", ncols=2, frameon=False
    )
    figure.savefig(CHART, dpi=120, metadata={"Software": None})


if __name__ == "__main__":
    publish()
