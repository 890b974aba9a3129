"""The table and figures of docs/theory.md: `python -m benchmarks.figures`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.convergence import (
    CASES,
    ONE_CLASS,
    SIZES,
    Study,
    bound_slope,
    fitted,
    limit,
    run_study,
    table,
)
from benchmarks.harness import print_table
from benchmarks.populations import LINE, PLANE, Population

_COLOURS = dict(zip(CASES, ("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7"), strict=True))
_SHOWN = ((SIZES[0], "#e69f00"), (SIZES[-1], "#0072b2"))


def draw_all(study: Study, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in (("limits", _limits()), ("convergence", _convergence(study))):
        path = folder / f"{name}.png"
        figure.savefig(path, dpi=90)
        Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)  # A third of the size.


def _limits() -> Figure:
    figure = Figure((11, 6.2), layout="constrained")
    *panels, plane = figure.subplots(2, 3).flat
    x = LINE.grid[:, 0]
    for axes, case in zip(panels, CASES, strict=True):
        axes.plot(x, limit(LINE, case), color="0.75", linewidth=5, label="f₀")
        for n, colour in _SHOWN:
            axes.plot(x, fitted(LINE, case, n, 0), color=colour, linewidth=1.2, label=f"f, n = {n:,}")
        axes.set(title=f"1-D {case}", xlim=(-3.5, 3.5), xlabel="x")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)

    side = round(np.sqrt(len(PLANE.grid)))
    xs, ys = PLANE.grid.T.reshape(2, side, side)
    plane.contour(xs, ys, PLANE.rho.reshape(side, side), [PLANE.level], colors="0.75", linewidths=5)
    for n, colour in _SHOWN:
        density = 2 * PLANE.lam * fitted(PLANE, ONE_CLASS, n, 0).reshape(side, side)
        plane.contour(xs, ys, density, [PLANE.level], colors=colour, linewidths=1.2)
    plane.set(title="2-D level set {2λf ≥ μ}", xlim=(-2.6, 2.6), ylim=(-2.3, 2.1), xlabel="x₁", ylabel="x₂")
    return figure


def _convergence(study: Study) -> Figure:
    figure = Figure((11, 6.6), layout="constrained")
    grid = figure.subplots(2, 3, sharex=True)
    for (distance, mass, error), population in zip(grid, (LINE, PLANE), strict=True):
        _panel(distance, study, population, CASES, "distance", "‖f − f₀‖ in L₂")
        _panel(mass, study, population, CASES[:1], "gap", "excess-mass gap")
        _panel(error, study, population, CASES[1:], "gap", "error above Bayes")
    for axes in grid[-1]:
        axes.set_xlabel("n")
    grid[0, 0].plot([], [], color="0.4", linestyle="--", linewidth=1, label="σ fixed")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=7, frameon=False)
    return figure


def _panel(
    axes: Axes, study: Study, population: Population, cases: tuple[str, ...], field: str, title: str
) -> None:
    for case in cases:
        shrinking, fixed = (getattr(curve, field) for curve in study[population, case])
        axes.loglog(SIZES, shrinking, color=_COLOURS[case], marker="o", markersize=3, label=case)
        axes.loglog(SIZES, fixed, color=_COLOURS[case], linestyle="--", linewidth=1)
    # The bound's constant is unknown, so its line starts at the highest first point.
    start = max(getattr(study[population, case][0], field)[0] for case in cases)
    slope = bound_slope(population, error=ONE_CLASS not in cases)
    bound = start * (np.array(SIZES) / SIZES[0]) ** slope
    axes.loglog(SIZES, bound, color="0.75", linewidth=4, zorder=0, label="slope of the bound")
    axes.set_title(f"{population.name}: {title}")
    axes.set_xticks(SIZES[::2], [f"{n:,}" for n in SIZES[::2]])
    axes.set_xticks([], minor=True)


if __name__ == "__main__":
    results = run_study()
    print_table(table(results))
    draw_all(results, Path(__file__).parent.parent / "docs" / "figures")
