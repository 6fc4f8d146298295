import pickle

import numpy as np
import pytest

import fastelrl as fe
from fastelrl import storage
from tests.process.kinds import KINDS, SAMPLE_LESSONS, SAMPLES


@pytest.mark.parametrize("version", range(1, storage.FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", KINDS)
def test_the_sample_file_of_each_version_loads_and_carries_on(name, version):
    """If this fails, so will users' files: raise FORMAT_VERSION, and go on reading the old."""
    kind, folder = KINDS[name], SAMPLES / f"version-{version}"
    pupil = fe.load(folder / f"{name}.npz")
    with np.load(folder / "facts.npz") as facts:
        for number, fact in enumerate(kind.facts(pupil)):
            expected = facts[f"{name} {number}"]
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(fact, expected, atol=1e-5)
            else:
                np.testing.assert_array_equal(fact, expected)
    before = pickle.dumps(pupil)
    kind.teach(pupil, SAMPLE_LESSONS)
    assert pickle.dumps(pupil) != before
