"""The paper's theorems on `fit_svm`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Row
from benchmarks.populations import LINE, PLANE, Population
from isoline.kernels import fit_svm, limit_function
from isoline.kernels.arrays import Floats
from isoline.kernels.svm.bandwidth import default_rate
from isoline.kernels.svm.solver import LOSSES

ONE_CLASS = "one-class"
CASES = (ONE_CLASS, *LOSSES)
SIZES = (250, 500, 1000, 2000, 4000, 8000, 16000)


class Curve(NamedTuple):
    """Means over seeds, by size. `gap` is to the best excess mass (one-class) or to the Bayes error."""

    sizes: Sequence[int]
    distance: Floats
    gap: Floats

    def slope(self, values: Floats) -> float:
        return float(np.polyfit(np.log(self.sizes), np.log(values), 1)[0])


Study = dict[tuple[Population, str], tuple[Curve, Curve]]  # On the schedule, then with σ fixed.


def fitted(population: Population, case: str, n: int, seed: int, *, fixed: bool = False) -> Floats:
    """f on the grid, from n rows. With `fixed`, σ stays at its value for 250 rows."""
    X, y = population.draw(n, seed)
    sigma = population.sigma * (1 if fixed else (n / SIZES[0]) ** -default_rate(population.dimension))
    labels, loss = (None, "hinge") if case == ONE_CLASS else (y, case)
    return fit_svm(X, labels, sigma=sigma, lam=population.lam, loss=loss, tolerance=0.005)(population.grid)


def limit(population: Population, case: str) -> Floats:
    if case == ONE_CLASS:
        return limit_function(population.rho, lam=population.lam)
    return limit_function(population.rho, population.eta, lam=population.lam, loss=case)


def curve(
    population: Population, case: str, sizes: Sequence[int], seeds: int, *, fixed: bool = False
) -> Curve:
    target, results = limit(population, case), np.empty((len(sizes), seeds, 2))
    for i, seed in np.ndindex(len(sizes), seeds):
        f = fitted(population, case, sizes[i], seed, fixed=fixed)
        results[i, seed] = np.sqrt(population.integral((f - target) ** 2)), _gap(population, case, f)
    return Curve(sizes, *results.mean(axis=1).T)


def bound_slope(population: Population, *, error: bool = False) -> float:
    """Theorem 3 at β = 1 bounds the excess risk. Lemma 7 takes its square root, Theorem 6 its cube root."""
    return -2 / (4 + 3 * population.dimension) / (3 if error else 2)


def run_study(quick: bool = False) -> Study:
    sizes, seeds = (SIZES[:5], 2) if quick else (SIZES, 5)
    return {
        (population, case): (
            curve(population, case, sizes, seeds),
            curve(population, case, sizes, seeds, fixed=True),
        )
        for population in (LINE, PLANE)
        for case in CASES
    }


def table(study: Study) -> list[Row]:
    rows = []
    for (population, case), (shrinking, fixed) in study.items():
        name, two_class = f"{population.name} {case}", case != ONE_CLASS
        for quantity, values, control, bound in (
            ("‖f − f₀‖", shrinking.distance, fixed.distance, bound_slope(population)),
            (
                "error above Bayes" if two_class else "excess-mass gap",
                shrinking.gap,
                fixed.gap,
                bound_slope(population, error=two_class),
            ),
        ):
            result = (
                f"{values[0]:.3g} to {values[-1]:.3g}, slope {shrinking.slope(values):.2f} "
                f"(bound {bound:.2f}); σ fixed: {control[-1]:.3g}, slope {fixed.slope(control):.2f}"
            )
            if two_class and values is shrinking.gap:
                rows.append(Row(f"{name}: {quantity}", result, "ends ≤ 0.01", bool(values[-1] <= 0.01)))
            else:
                rows.append(
                    Row(f"{name}: {quantity}", result, "falls at each size", bool(all(np.diff(values) < 0)))
                )
    return rows


def measure(quick: bool = False) -> list[Row]:
    return table(run_study(quick))


def _gap(population: Population, case: str, f: Floats) -> float:
    if case != ONE_CLASS:
        return population.error(f > 0) - population.bayes_error
    best = population.excess_mass(population.rho >= population.level)
    return best - population.excess_mass(2 * population.lam * f >= population.level)
