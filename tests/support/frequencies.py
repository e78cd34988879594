"""Pearson's chi-square test of how often each outcome was drawn."""

import numpy as np
from scipy import special

SIGNIFICANCE = 1e-4


def p_value(drawn, masses):
    """`masses` maps each possible outcome to its relative chance. Drawing anything else gives 0."""
    possible = {outcome: mass for outcome, mass in masses.items() if mass > 0}
    outcomes, counts = np.unique(drawn, return_counts=True)
    seen = dict(zip(outcomes.tolist(), counts.tolist(), strict=True))
    if seen.keys() - possible.keys():
        return 0.0
    observed = np.array([seen.get(outcome, 0) for outcome in possible], float)
    expected = np.array(list(possible.values()), float)
    expected *= observed.sum() / expected.sum()
    rare = expected < 10  # the test needs these pooled
    if rare.any():
        observed, expected = (np.append(counts[~rare], counts[rare].sum()) for counts in (observed, expected))
    return float(special.chdtrc(len(expected) - 1, ((observed - expected) ** 2 / expected).sum()))


def assert_frequencies(drawn, masses, *, unlike):
    """The draws fit `masses`, and as many draws from each wrong sampler in `unlike` do not."""
    fit = p_value(drawn, masses)
    assert fit > SIGNIFICANCE, f"the frequencies do not fit: p = {fit}"
    for name, wrong in unlike.items():
        chances = np.array(list(wrong.values()), float)
        control = np.random.default_rng(0).choice(list(wrong), np.size(drawn), p=chances / chances.sum())
        assert p_value(control, masses) < SIGNIFICANCE, f"the test is too loose to reject a sampler that {name}"


def assert_uniform(drawn, outcomes):
    outcomes = list(outcomes)
    uniform = dict.fromkeys(outcomes, 1)
    tilt = np.linspace(0.85, 1.15, len(outcomes))
    wrong = {
        "misses the last": {**uniform, outcomes[-1]: 0},
        "leans to the last": dict(zip(outcomes, tilt, strict=True)),
    }
    assert_frequencies(drawn, uniform, unlike=wrong)
