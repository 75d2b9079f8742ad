from fractions import Fraction

import numpy as np

from tiledsl.ir.dtypes import f64
from tiledsl.ir.primitives import FMA


def test_a_fused_multiply_add_of_f64_rounds_once():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 3000)) * 2.0 ** rng.integers(-300, 300, (2, 3000))
    c = (
        -a
        * b
        * np.concatenate(
            [np.ones(1000), rng.normal(size=2000) * 2.0 ** rng.integers(-250, 250, 2000)]
        )
    )
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in zip(a, b, c, strict=True)]
    assert FMA.evaluate(f64, a, b, c).tolist() == list(map(float, exact))


def test_the_product_does_not_overflow_on_its_own():
    a, b, c = np.array([[1e308, 2, -1e308], [1e308, 1e308, -np.inf], [0, 5, 3], [2, 3, 1e300]]).T
    assert FMA.evaluate(f64, a, b, c).tolist() == [1e308, -np.inf, 3, 1e300]
