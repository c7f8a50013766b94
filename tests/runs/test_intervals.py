"""Intervals against textbook values, and their coverage in seeded simulations."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpt2np.check.intervals import Jackknife, critical_value
from gpt2np.runs.units import Units, student_t

RUNS = 600
TABLED_T = {2: 4.3027, 3: 3.1824, 4: 2.7764, 9: 2.2622, 30: 2.0423, 120: 1.9799}


@pytest.mark.parametrize("degrees", TABLED_T)
def test_t_is_the_tabled_value(degrees):
    assert student_t(degrees) == pytest.approx(TABLED_T[degrees], abs=5e-5)


def test_t_by_integration_is_t_by_series_at_every_size():
    assert [student_t(n) for n in range(2, 201, 3)] == pytest.approx(
        [critical_value(n) for n in range(2, 201, 3)], rel=1e-12
    )


def test_single_prompts_give_students_interval_widened_by_the_jackknifes_factor():
    values = np.array([1.0, 2, 4, 8, 10])
    half = 2.7764 * values.std(ddof=1) / 5**0.5 * (5 / 4) ** 0.5
    assert Units(range(5)).mean(values) == pytest.approx([5 - half, 5 + half], abs=1e-3)


def test_copies_of_a_prompt_narrow_nothing_and_four_units_give_no_interval():
    values = np.array([1.0, 2, 4, 8, 10])
    assert Units([*range(5)] * 9).mean(np.tile(values, 9)) == pytest.approx(Units(range(5)).mean(values))
    assert Units([0, 1, 2, 3, 3]).mean(values) is None


def test_a_share_whose_divisor_may_be_zero_has_no_interval():
    assert Units(range(5)).ratio(np.ones(5), np.array([3.0, -2, 3, -2, 1])) is None


@given(
    st.lists(st.tuples(st.integers(0, 7), st.integers(-50, 50), st.integers(1, 9)), min_size=1, max_size=40)
)
def test_an_interval_holds_its_figure_and_the_check_gives_the_same(rows):
    keys, top, bottom = (np.array(column) for column in zip(*rows, strict=True))
    top, bottom = top / 8, bottom / 4
    for method, given_, figure in (
        ("mean", [top], top.mean()),
        ("size_of_mean", [top], abs(top.mean())),
        ("mean_size", [top], abs(top).mean()),
        ("ratio", [top, bottom], top.mean() / bottom.mean()),
    ):
        found = getattr(Units(keys.tolist()), method)(*given_)
        again = getattr(Jackknife(keys.tolist()), method)(*(each.tolist() for each in given_))
        assert found == (again and pytest.approx(again, abs=1e-9))
        assert found is None or found[0] - 1e-12 <= figure <= found[1] + 1e-12


def draw(rng, units):
    """A model, a circuit and an empty circuit. Each template shifts and scales its prompts, with skew."""
    count = units.max() + 1

    def noise(between, within):
        return rng.normal(0, between, count)[units] + rng.normal(0, within, len(units))

    span = 4 * rng.lognormal(0, 0.25, count)[units] + noise(0, 1)
    error = rng.lognormal(0, 0.5, count)[units] * (0.8 + noise(0.3, 0.6))
    return span, error, 0.1 + noise(0.3, 0.3)


@functools.cache
def truth():
    span, error, _ = draw(np.random.default_rng(0), np.arange(1_000_000))
    recovered = (span - error).mean() / span.mean()
    return {
        "recovered": recovered,
        "R": abs(error).mean(),
        "G": error.mean(),
        "minimality": 0.1,
        "effect": 0.1,
    }


SIZES = {
    "skewed": lambda rng, count: np.ceil(rng.lognormal(2, 1, count)).astype(int),
    "one has most": lambda rng, count: np.array([10 * count, *rng.integers(1, 6, count - 1)]),
    "3 to 30": lambda rng, count: rng.integers(3, 31, count),
}


def coverage(count, sizes, runs=RUNS, by_template=True):
    rng, covered = np.random.default_rng(count), dict.fromkeys(truth(), 0)
    given = dict(covered)
    for _ in range(runs):
        templates = np.repeat(np.arange(count), SIZES[sizes](rng, count))
        span, error, change = draw(rng, templates)
        units = Units(templates.tolist() if by_template else range(len(templates)))
        for name, interval in {
            "recovered": units.ratio(span - error, span),
            "R": units.mean_size(error),
            "G": units.size_of_mean(error),
            "minimality": units.size_of_mean(change),
            "effect": units.mean(change),
        }.items():
            if interval is not None:
                given[name] += 1
                covered[name] += interval[0] <= truth()[name] <= interval[1]
    assert min(given.values()) > runs / 2
    return {name: covered[name] / given[name] for name in covered}


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("count", [5, 10, 40])
def test_coverage_is_at_least_90_percent_with_units_of_unequal_size(count, sizes):
    assert min(coverage(count, sizes).values()) >= 0.9


def test_taking_templated_prompts_as_independent_would_fail_that_test():
    assert max(coverage(10, "skewed", runs=100, by_template=False).values()) < 0.8


def coverage_in_hard_cases(count, runs):
    """Of R and G where templates differ many times over, and of the largest of 20 equal gaps."""
    rng, covered = np.random.default_rng(0), np.zeros(3)
    for _ in range(runs):
        templates = np.repeat(np.arange(count), SIZES["3 to 30"](rng, count))
        units, errors = Units(templates.tolist()), rng.lognormal(-0.5, 1, count)[templates]
        gaps = rng.normal(1, 0.3, (20, count))[:, templates]
        largest = gaps[gaps.mean(axis=1).argmax()]
        intervals = units.mean_size(errors), units.size_of_mean(errors), units.size_of_mean(largest)
        covered += [low <= 1 <= high for low, high in intervals]
    return covered / runs


def test_heavy_tails_and_picking_the_largest_cost_the_coverage_that_the_docs_say():
    assert coverage_in_hard_cases(10, 1500) == pytest.approx([0.90, 0.84, 0.72], abs=0.01)
