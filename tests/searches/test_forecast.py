import numpy as np

from gpt2np.searches.forecast import Forecast


def forecast(error, contributions):
    contributions = np.array(contributions, float)
    return Forecast(np.array([error], float), contributions[:, None], np.abs(contributions))


def test_a_part_that_closes_the_gap_is_added_before_a_larger_one_that_widens_it():
    assert forecast(1.0, [-0.3, 0.2, 0.01]).to_add(range(3), 2) == [1, 2]


def test_once_the_gap_is_overshot_the_part_that_pulls_back_is_added():
    assert forecast(0.1, [0.5, 0.4, -0.4]).to_add(range(3), 2) == [0, 2]


def test_large_parts_that_cancel_are_added_before_one_that_does_nothing():
    assert forecast(0.0, [0.001, 1.0, -1.0]).to_add(range(3), 2) == [1, 2]


def test_a_small_part_that_widens_the_gap_is_dropped_first_and_a_large_one_is_not():
    assert forecast(0.5, [0.05, -0.1, -2.0, 0.0]).to_drop(range(4), 1) == [1]


def test_only_the_parts_offered_are_chosen_however_many_are_asked_for():
    assert forecast(1.0, np.linspace(-1, 1, 200)).to_add(range(0, 200, 2), 150) == list(range(0, 200, 2))
