"""Results that rowfold 0.1.0 pickled. The file must never be written again by a later release."""

import pickle
from pathlib import Path

import rowfold

NAMES = ["Attended", "DeviceInfo", "Normed", "Plan", "Prepared", "Reduced", "Sampled", "TopK"]


def test_each_stored_result_loads_as_its_public_class():
    """The file holds one of each class, whose fields count from 0."""
    results = pickle.loads((Path(__file__).parent / "data/results.pickle").read_bytes())
    assert [type(result) for result in results] == [getattr(rowfold, name) for name in NAMES]
    assert all(result == tuple(range(len(result))) for result in results)
