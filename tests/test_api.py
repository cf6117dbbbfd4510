"""The public names of the Python API, and the agreement of its results with their declared types."""

import pytest

import kgstore
from kgstore import InputError, results


def test_documented_errors_are_exported():
    assert issubclass(kgstore.DiskFullError, kgstore.StoreError)
    for name in ("InputError", "StoreError", "NotTrainedError", "DiskFullError"):
        assert name in kgstore.__all__ and issubclass(getattr(kgstore, name), kgstore.KgstoreError)


@pytest.mark.parametrize("name", results.__all__)
def test_result_type_can_be_imported(name):
    assert getattr(results, name).__name__ == name


def test_dict_results_have_the_declared_keys(writable_models):
    (pending,) = writable_models.review(limit=1)
    for result, result_type in [
        (writable_models.info(), results.StoreInfo),
        (writable_models.history()[0], results.HistoryEntry),
        (pending, results.PendingPrediction),
        (writable_models.explain(pending["prediction"])[0], results.StoredPredictionRecord),
        (writable_models.reject(pending["prediction"])[0], results.DecisionRecord),
    ]:
        assert result.keys() == result_type.__required_keys__, result_type


@pytest.mark.parametrize(
    ("options", "message"),
    [({"top": 0}, "top must be at least 1, got 0"), ({"threshold": 1.5}, "threshold .* got 1.5")],
)
def test_complete_names_the_invalid_argument(completed_models, options, message):
    with pytest.raises(InputError, match=message):
        completed_models.complete(**options)
