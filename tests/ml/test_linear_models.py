"""The solvers and link functions of linear models, compared with SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy import special
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from kgstore.ml.linear import fit_conditional_logit, fit_logistic_regression, minimize_newton
from kgstore.ml.logistic import compute_group_softmax, compute_log_softmax, compute_softmax_with_null, logit, sigmoid
from kgstore.ml.sparse import CsrMatrix
from kgstore.ml.svm import DualCoordinateDescent, compute_linear_scores


@pytest.fixture(scope="module")
def samples():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 4)) / 2
    return features, features @ [2, -1, 0.5, 0] + rng.logistic(size=200) > 0


def test_link_functions_match_scipy():
    scores = np.random.default_rng(0).normal(size=(3, 4)) * 3
    expected = special.softmax(np.column_stack([scores, np.zeros(3)]), axis=1)[:, :-1]
    assert compute_softmax_with_null(scores) == pytest.approx(expected)
    assert compute_group_softmax(scores.ravel(), [4, 4, 4]) == pytest.approx(expected.ravel())
    assert compute_log_softmax(scores[0]) == pytest.approx(special.log_softmax(scores[0]))
    assert sigmoid(scores) == pytest.approx(special.expit(scores))
    assert logit(expected) == pytest.approx(special.logit(expected))


@pytest.mark.filterwarnings("error")
def test_link_functions_are_finite_for_extreme_inputs():
    scores = np.array([-1e4, 1e4], np.float32)
    for link_function in (sigmoid, compute_softmax_with_null, compute_group_softmax):
        assert link_function(scores) == pytest.approx([0, 1])
    assert np.isfinite(logit(np.array([0, 1]))).all()
    assert compute_log_softmax(np.zeros(0)).shape == (0,)


def test_logistic_regression_matches_scikit_learn(samples):
    features, labels = samples
    sample_weights = np.linspace(0.5, 2, len(labels))
    expected = LogisticRegression(alpha=3, fit_intercept=False, tol=1e-10).fit(features, labels, sample_weights)
    weights = fit_logistic_regression(
        features, labels, np.zeros(4), 3 * np.eye(4), sample_weights=sample_weights, max_iterations=20
    )
    assert weights == pytest.approx(expected.coef_[0], abs=1e-5)


def test_conditional_logit_of_two_classes_matches_logistic_regression(samples):
    features, labels = samples
    class_features = np.stack([np.zeros_like(features.T), features.T], axis=2)
    expected = LogisticRegression(alpha=8, fit_intercept=False).fit(features, labels)
    weights = fit_conditional_logit(class_features, labels.astype(int), l2_penalty=8, max_iterations=30)
    assert weights == pytest.approx(expected.coef_[0], abs=2e-3)


@pytest.mark.parametrize("safeguard", [{"max_step": 0.5}, {"compute_loss": lambda weights: np.hypot(1, weights[0])}])
def test_safeguarded_newton_converges_where_full_steps_diverge(safeguard):
    def compute_derivatives(weights):
        """Differentiate sqrt(1 + w²), for which a full Newton step maps w to -w³."""
        return weights / np.hypot(1, weights), np.diag(np.hypot(1, weights) ** -3)

    initial_weights = np.array([2.0])
    assert abs(minimize_newton(compute_derivatives, initial_weights, max_iterations=2)[0]) > 100
    weights = minimize_newton(compute_derivatives, initial_weights, max_iterations=20, **safeguard)
    assert weights == pytest.approx([0], abs=1e-6)
    assert initial_weights.tolist() == [2.0]


def test_dual_coordinate_descent_matches_scikit_learn(samples):
    features, labels = samples
    matrix, targets = CsrMatrix.from_scipy(csr_array(features)), np.where(labels, 1, -1).astype(np.float32)
    solver = DualCoordinateDescent(matrix, 4, np.column_stack([targets, targets]), class_count=1, seed=0)
    solver.run_epochs(np.full(len(labels), 0.5, np.float32), epoch_count=100)
    svm = LinearSVC(C=0.5, fit_intercept=False, tol=1e-8).fit(features, targets)
    ridge = Ridge(alpha=1, fit_intercept=False).fit(features, targets)
    assert pytest.approx(np.stack([svm.coef_[0], ridge.coef_]), abs=1e-3) == solver.weights.T
    rows = np.array([7, 2])
    assert compute_linear_scores(matrix, rows, solver.weights) == pytest.approx(
        features[rows] @ solver.weights, abs=1e-5
    )
