import numpy as np
import pytest
from scipy import stats

from experiments import significance
from experiments.significance import LEVEL, holm_adjusted, p_value


def scores(generator, seeds, blocks, seed_spread, block_spread):
    """A model whose true mean is 0: its seeds differ, and it does better in some stretches than in others."""
    of_seeds, of_blocks = generator.normal(0, seed_spread, (seeds, 1)), generator.normal(0, block_spread, blocks)
    return of_seeds + of_blocks + generator.normal(0, 0.2, (seeds, blocks))


def share_found(true_gap, *sizes):
    generator, found = np.random.default_rng(0), []
    for _ in range(200):
        shared = generator.normal(0, 10, sizes[1])  # stretches that are hard for both
        first, second = shared + scores(generator, *sizes) + true_gap, shared + scores(generator, *sizes)
        found.append(p_value(first.mean() - second.mean(), first, second) < LEVEL)
    return np.mean(found)


@pytest.fixture
def few_draws(monkeypatch):
    monkeypatch.setattr(significance, "_DRAWS", 1000)


@pytest.mark.parametrize("sizes", [(2, 40, 1, 0), (3, 40, 1, 0.1), (5, 40, 1, 1), (3, 3, 0, 1), (5, 40, 0, 1)])
def test_equal_models_rarely_differ(few_draws, sizes):
    assert share_found(0, *sizes) <= 0.08  # 5%, and two standard errors of 200 tries


def test_a_gap_far_smaller_than_the_spread_over_time_is_found(few_draws):
    assert share_found(1.5, 5, 40, 0.3, 0.5) > 0.95


@pytest.mark.parametrize("gap", [0.3, 0.6, 0.9])
def test_without_seeds_it_is_near_the_paired_t_test(gap):
    first, second = np.random.default_rng(1).normal(size=(2, 1, 12))
    first += gap - (first - second).mean()
    assert p_value(gap, first, second) == pytest.approx(stats.ttest_rel(first[0], second[0]).pvalue, abs=0.015)


def test_against_a_rule_the_seeds_alone_give_the_t_test():
    seeds = np.array([0.4, 1.9, 1.2, 0.7])
    expected = stats.ttest_1samp(seeds, 0).pvalue
    assert p_value(seeds.mean(), np.tile(seeds[:, None], 9), np.zeros((1, 9))) == pytest.approx(expected, abs=0.005)


def test_holms_correction():
    assert holm_adjusted([0.04, 0.01, 0.03, 0.6, 0.7]) == pytest.approx([0.12, 0.05, 0.12, 1, 1])
