"""Whether the gap between two models is more than the choice of test period and of seeds would give."""

from collections.abc import Sequence

import numpy as np

LEVEL = 0.05
_DRAWS = 20_000


def p_value(gap: float, first: np.ndarray, second: np.ndarray) -> float:
    """Two-sided, for the gap between two models' mean scores, from their scores [seeds, blocks of time].

    Both models are given the same resampled blocks. Each one's seeds then add an error of their own.
    """
    generator = np.random.default_rng(0)
    noise = _noise_of_time(first.mean(0) - second.mean(0), generator)
    for scores in (first, second):
        noise += _noise_of_seeds(scores.mean(1), generator)
    as_large = np.count_nonzero(np.abs(noise) >= abs(gap))
    return float((1 + as_large) / (1 + _DRAWS))


def _noise_of_time(gaps: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    count = len(gaps)
    resampled = generator.choice(gaps, (_DRAWS, count)).mean(1) - gaps.mean()
    # A few blocks understate their spread, and know it poorly. This widens the tails to those of Student's t.
    return resampled * np.sqrt(count / generator.chisquare(count - 1, _DRAWS))


def _noise_of_seeds(means: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """From Student's t, since resampling three or five seeds would be far too sure of their mean."""
    if len(means) < 2:
        return np.zeros(_DRAWS)
    standard_error = means.std(ddof=1) / np.sqrt(len(means))
    return standard_error * generator.standard_t(len(means) - 1, _DRAWS)


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    """Holm's correction, so that a long column is no likelier to hold a false finding than a short one."""
    order = np.argsort(p_values)
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted.tolist()
