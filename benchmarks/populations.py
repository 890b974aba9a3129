"""Two-class populations whose density ρ and class probability η are known exactly."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from isoline.kernels.arrays import Floats

_BUMP_HEIGHT = 35 / 32  # Of (1 - u²)³ on [-1, 1], which is Beta(4, 4) stretched.


@dataclass(frozen=True)
class Population:
    """A mixture of bumps with compact support, each (mass, label, half-width, *centre).

    `sigma` is the bandwidth at 250 rows, and `level` is the μ of Theorem 9, below 2λ.
    """

    name: str
    bumps: tuple[tuple[float, ...], ...]
    lam: float
    sigma: float
    level: float

    @property
    def dimension(self) -> int:
        return len(self.bumps[0]) - 3

    def draw(self, count: int, seed: int) -> tuple[Floats, Floats]:
        """Points and their ±1 labels."""
        rng, bumps = np.random.default_rng([seed, count]), np.array(self.bumps)
        chosen = bumps[rng.choice(len(bumps), count, p=bumps[:, 0])]
        return chosen[:, 3:] + chosen[:, 2:3] * (2 * rng.beta(4, 4, (count, self.dimension)) - 1), chosen[
            :, 1
        ]

    @cached_property
    def grid(self) -> Floats:
        """Points to integrate over, well beyond the support."""
        axis = np.linspace(-5, 5, 2001 if self.dimension == 1 else 161)
        return np.stack(np.meshgrid(*[axis] * self.dimension), axis=-1).reshape(-1, self.dimension)

    @cached_property
    def rho(self) -> Floats:
        return self._density(1) + self._density(-1)

    @cached_property
    def eta(self) -> Floats:
        return np.divide(self._density(1), self.rho, out=np.full(len(self.grid), 0.5), where=self.rho > 0)

    def integral(self, values: Floats) -> float:
        """Of a function given on the grid."""
        return float(values.sum() * (self.grid[1, 0] - self.grid[0, 0]) ** self.dimension)

    def error(self, positive: np.ndarray) -> float:
        """The error rate of the rule that predicts +1 at these grid points."""
        return self.integral(self.rho * np.where(positive, 1 - self.eta, self.eta))

    @property
    def bayes_error(self) -> float:
        return self.error(self.eta > 0.5)

    def excess_mass(self, inside: np.ndarray) -> float:
        """Equation 70, by quadrature."""
        return self.integral((self.rho - self.level) * inside)

    def _density(self, label: int) -> Floats:
        total = np.zeros(len(self.grid))
        for mass, own_label, width, *centre in self.bumps:
            if own_label == label:
                heights = np.maximum(1 - ((self.grid - centre) / width) ** 2, 0) ** 3
                total += mass * np.prod(_BUMP_HEIGHT / width * heights, axis=1)
        return total


LINE = Population(
    "1-D",
    ((0.35, 1, 1.2, -1.6), (0.15, -1, 0.8, -0.7), (0.15, 1, 0.6, 0.6), (0.35, -1, 1.4, 1.5)),
    lam=0.1,
    sigma=0.5,
    level=0.12,
)
PLANE = Population(
    "2-D",
    (
        (0.35, 1, 1.8, -1.0, -0.9),
        (0.35, -1, 1.8, 1.0, -0.8),
        (0.15, 1, 1.0, 1.0, 1.0),
        (0.15, -1, 1.0, -0.2, 1.0),
    ),
    lam=0.035,
    sigma=0.6,
    level=0.035,
)
