"""Fits the polynomials of `tiledsl.numerics`.

    python tests/numerics/fit.py > tiledsl/numerics/coefficients.py

Each is a weighted least-squares fit on Chebyshev nodes, which comes close to the minimax one.
Coefficients are rounded one at a time, lowest first, so that the later ones absorb the rounding.
"""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np

NODES = 200
TURN_BITS = 1280
ROUNDINGS = {"f32": lambda c: float(np.float32(float(c))), "f64": float}


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    function: Callable
    weight: Callable
    """What an error in the polynomial does to the relative error of the final result."""
    pieces: dict[str, tuple[float, float, int]]
    """For each dtype, the interval and the number of coefficients."""


def of_square(function):
    return lambda z: function(mp.sqrt(z))


FITS = [
    Fit(
        "EXP_TAIL",
        "(exp(r) - 1 - r) / r**2, for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        {"f32": (-0.347, 0.347, 5), "f64": (-0.347, 0.347, 11)},
    ),
    Fit(
        "EXP2_TAIL",
        "(2**r - 1) / r, for |r| <= 1 / 2",
        lambda r: (2**r - 1) / r,
        lambda r: r / 2**r,
        {"f32": (-0.5, 0.5, 6), "f64": (-0.5, 0.5, 11)},
    ),
    Fit(
        "LOG_TAIL",
        "(log(1 + f) - f) / f**2, for 1 + f between sqrt(1 / 2) and sqrt(2)",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / mp.log1p(f),
        {"f32": (-0.293, 0.4143, 9), "f64": (-0.293, 0.4143, 21)},
    ),
    Fit(
        "ATANH_TAIL",
        "(atanh(s) - s - s**3 / 3) / s**5 in s**2, for |s| <= 3 - sqrt(8)",
        of_square(lambda s: (mp.atanh(s) - s - s**3 / 3) / s**5),
        lambda z: z**2,
        {"f32": (0, 0.0295, 3), "f64": (0, 0.0295, 8)},
    ),
    Fit(
        "SIN_TAIL",
        "(sin(r) - r) / r**3 in r**2, for |r| <= 0.8",
        of_square(lambda r: (mp.sin(r) - r) / r**3),
        lambda z: z,
        {"f32": (0, 0.64, 3), "f64": (0, 0.64, 6)},
    ),
    Fit(
        "COS_TAIL",
        "(cos(r) - 1) / r**2 in r**2, for |r| <= 0.8",
        of_square(lambda r: (mp.cos(r) - 1) / r**2),
        lambda z: z,
        {"f32": (0, 0.64, 4), "f64": (0, 0.64, 7)},
    ),
    Fit(
        "TANH_TAIL",
        "(tanh(x) - x) / x**3 in x**2, for |x| <= 0.6",
        of_square(lambda x: (mp.tanh(x) - x) / x**3),
        lambda z: z,
        {"f32": (0, 0.36, 4)},
    ),
    Fit(
        "ERF_NEAR",
        "erf(x) / x - 1 in x**2, for |x| <= 1",
        of_square(lambda x: mp.erf(x) / x - 1),
        lambda z: 1,
        {"f32": (0, 1, 7), "f64": (0, 1, 12)},
    ),
    Fit(
        "ERF_FAR",
        "log2(1 - erf(1 + t)), from 0 until erf rounds to 1",
        lambda t: mp.log(mp.erfc(1 + t), 2),
        lambda t: mp.erfc(1 + t),
        {"f32": (0, 3, 7), "f64": (0, 5, 18)},
    ),
]


def coefficients(fit, dtype):
    low, high, count = fit.pieces[dtype]
    angles = (mp.pi * (i + 0.5) / NODES for i in range(NODES))
    nodes = [(low + high + (high - low) * mp.cos(angle)) / 2 for angle in angles]
    basis = mp.matrix([[fit.weight(x) * x**k for k in range(count)] for x in nodes])
    gram = basis.T * basis
    wanted = basis.T * mp.matrix([fit.weight(x) * fit.function(x) for x in nodes])
    found = []
    for k in range(count):
        found.append(ROUNDINGS[dtype](mp.lu_solve(gram[k:, k:], wanted[k:, 0])[0]))
        wanted -= gram[:, k] * found[-1]
    return found


def wrapped(text, indent):
    return textwrap.wrap(text, 100, initial_indent=indent, subsequent_indent=indent)


def module_text():
    lines = [
        '"""Polynomials, lowest power first. Written by tests/numerics/fit.py: do not edit."""',
        "",
        "from tiledsl.ir.dtypes import DType, f32, f64",
        "",
        "Polynomial = dict[DType, tuple[float, ...]]",
        "",
        "# fmt: off",
    ]
    for fit in FITS:
        lines += [f"# {fit.meaning}", f"{fit.name}: Polynomial = {{"]
        for dtype in fit.pieces:
            with mp.workprec(400):
                numbers = " ".join(f"{c!r}," for c in coefficients(fit, dtype))
            lines += [f"    {dtype}: (", *wrapped(numbers, " " * 8), "    ),"]
        lines += ["}", ""]
    with mp.workprec(TURN_BITS + 64):
        digits = f"{int(mp.ldexp(1 / (2 * mp.pi), TURN_BITS)):x}"
    lines += ["# 1 / (2 * pi), in hexadecimal after the point", "TURNS_PER_RADIAN = ("]
    lines += [f'    "{part}"' for part in textwrap.wrap(digits, 80)]
    return "\n".join([*lines, ")", "# fmt: on", ""])


if __name__ == "__main__":
    print(module_text(), end="")
