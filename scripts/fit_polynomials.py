"""Fits the polynomials behind the vector exp, log, tanh, erf and GELU.

python scripts/fit_polynomials.py > crates/tallow-kernels/src/math/coefficients.rs && cargo fmt
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

POINTS = 4000
ROUNDS = 300


@dataclass
class Fit:
    """A polynomial that minimises the largest `weight(x) * |p(x) - target(x)|` on an interval."""

    name: str
    formula: str
    interval: tuple[float, float]
    terms: int
    target: Callable[[float], float]
    weight: Callable[[float], float]


def normal_tail(x: float) -> float:
    return math.erfc(x / math.sqrt(2)) / 2


# Each weight turns the polynomial's error into the error of the function built on it. The floors
# under the last two keep the far tails, which barely count, from drifting.
FITS = [
    Fit(
        "EXP",
        "exp(x) = 1 + x + x² p(x)",
        (-0.35, 0.35),
        5,
        lambda x: (math.expm1(x) - x) / x**2,
        lambda x: x**2 / math.exp(x),
    ),
    Fit("EXP2", "2ˣ = 1 + x p(x)", (-0.5, 0.5), 5, lambda x: (2**x - 1) / x, lambda x: abs(x) / 2**x),
    Fit(
        "LOG",
        "log(1 + x) = x + x² p(x)",
        (-0.293, 0.415),
        9,
        lambda x: (math.log1p(x) - x) / x**2,
        lambda x: x**2 / abs(math.log1p(x)),
    ),
    Fit(
        "TANH",
        "tanh(t) = t + t³ p(x) with x = t²",
        (0, 0.0301),
        2,
        lambda x: (math.tanh(math.sqrt(x)) / math.sqrt(x) - 1) / x,
        lambda x: x,
    ),
    Fit(
        "ERF",
        "erf(t) = t + t p(x) with x = t²",
        (0, 1),
        7,
        lambda x: math.erf(math.sqrt(x)) / math.sqrt(x) - 1,
        lambda x: 1,
    ),
    Fit(
        "ERFC",
        "log₂ erfc(1 + x) = p(x)",
        (0, 3),
        7,
        lambda x: math.log2(math.erfc(1 + x)),
        lambda x: max(math.erfc(1 + x), 1e-5),
    ),
    Fit(
        "NORMAL_TAIL",
        "log₂ Φ(-x) = -1 + x p(x)",
        (0, 6),
        8,
        lambda x: (math.log2(normal_tail(x)) + 1) / x,
        lambda x: x * max(normal_tail(x), 1e-8),
    ),
]


def solve(fit: Fit) -> tuple[list[np.float32], float]:
    """Returns the coefficients, lowest power first, and their largest weighted error."""
    low, high = fit.interval
    x = low + (high - low) * (1 + np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)) / 2
    weight = np.array([fit.weight(point) for point in x])
    residual = weight * np.array([fit.target(point) for point in x])
    basis = weight[:, None] * np.vander(x, fit.terms, increasing=True)
    coefficients = []
    # Rounding one coefficient at a time lets the later ones make up for it.
    for term in range(fit.terms):
        free = basis[:, term:]
        emphasis = np.ones(POINTS)
        # Lawson's method: least squares, reweighted by its own error, tends to the minimax fit.
        for _ in range(ROUNDS):
            root = np.sqrt(emphasis)
            solution = np.linalg.lstsq(free * root[:, None], residual * root, rcond=None)[0]
            emphasis *= np.abs(free @ solution - residual)
            emphasis /= emphasis.sum()
        coefficients.append(np.float32(solution[0]))
        residual -= basis[:, term] * float(coefficients[-1])
    return coefficients, float(np.abs(residual).max())


def main() -> None:
    print("//! Minimax polynomials, lowest power first. Written by `scripts/fit_polynomials.py`.")
    print("\n#![allow(clippy::approx_constant)]")
    for fit in FITS:
        coefficients, error = solve(fit)
        print(f"\n/// {fit.formula}, for x in {list(fit.interval)}. Weighted error {error:.1e}.")
        print(f"pub const {fit.name}: [f32; {fit.terms}] = [{', '.join(map(str, coefficients))}];")


if __name__ == "__main__":
    main()
