"""What is known of each radial function."""

import math

FORMULAS = {
    "gaussian": lambda u: math.exp(-u * u / 2),
    "linear": lambda u: 1 - 2 * u,  # at width 2
    "inverse_quadratic": lambda u: 1 / (1 + u * u),
    "multiquadric": lambda u: math.sqrt(1 + u * u),
    "inverse_multiquadric": lambda u: 1 / math.sqrt(1 + u * u),
    "exponential": lambda u: math.exp(-u),
    "matern32": lambda u: (1 + 3**0.5 * u) * math.exp(-(3**0.5) * u),
    "matern52": lambda u: (1 + 5**0.5 * u + 5 * u * u / 3) * math.exp(-(5**0.5) * u),
    "thin_plate": lambda u: u * u * math.log(u) if u else 0,
    "cubic": lambda u: u**3,
    "wendland": lambda u: max(1 - u, 0) ** 4 * (4 * u + 1),
    "quintic": lambda u: u**5,
}
# The second derivative in u at 0.
CURVATURES = {
    "gaussian": -1,
    "inverse_quadratic": -2,
    "multiquadric": 1,
    "inverse_multiquadric": -1,
    "matern32": -3,
    "matern52": -5 / 3,
    "wendland": -20,
    "cubic": 0,
    "quintic": 0,
    # These do not exist, and are documented as 0.
    "linear": 0,
    "exponential": 0,
    "thin_plate": 0,
}
DECAYING = [name for name, formula in FORMULAS.items() if abs(formula(1e3)) < 1]
GROWING = [name for name in FORMULAS if name not in [*DECAYING, "linear"]]
