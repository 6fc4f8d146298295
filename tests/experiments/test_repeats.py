import numpy as np
import pytest

from fastelrl.experiments import repeat


def draw(rng):
    return rng.random()


def test_repeats_differ_from_each_other_and_more_extend_fewer():
    few, more = repeat(draw, 3, rng=1), repeat(draw, 5, rng=1)
    assert more[:3] == few
    assert len(set(more + repeat(draw, 5, rng=2))) == 10


def test_a_generator_serves_as_its_seed_does_and_moves_on():
    rng = np.random.default_rng(1)
    assert repeat(draw, 3, rng=rng) == repeat(draw, 3, rng=1)
    assert repeat(draw, 3, rng=rng) != repeat(draw, 3, rng=1)


def test_no_repeats_is_refused():
    with pytest.raises(ValueError, match="repeats"):
        repeat(draw, 0)
