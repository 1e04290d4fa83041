import numpy as np
import pytest
from scipy import special, stats

from qcompile.quantizer import metrics

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(0, 3, (50, 10))
NOISY = LOGITS + RANDOM.normal(0, 0.3, LOGITS.shape)


@pytest.mark.parametrize("head", [lambda x, axis: x, special.softmax, special.log_softmax])
def test_kl_does_not_depend_on_whether_the_model_ends_in_softmax(head):
    expected = stats.entropy(special.softmax(LOGITS, 1), special.softmax(NOISY, 1), axis=1)
    assert np.allclose(metrics.kl_divergence(head(LOGITS, axis=1), head(NOISY, axis=1)), expected)


def test_a_tie_goes_to_the_lower_class():
    scores = np.array([[1, 5, 5, 0]] * 3)
    assert metrics.top_classes(scores, 3)[0].tolist() == [1, 2, 0]
    assert metrics.label_ranks(scores, np.array([1, 2, 3])).tolist() == [0, 1, 3]
    assert metrics.accuracy(scores, np.array([1, 2, 3]), k=2) == pytest.approx(2 / 3)


def test_the_paired_interval_covers_the_true_change_95_times_in_100():
    random, covered = np.random.default_rng(1), 0
    for _ in range(1000):
        kinds = random.choice(4, 300, p=[0.75, 0.03, 0.01, 0.21])  # both right, lost, gained, both wrong
        low, high = metrics.paired_interval(np.isin(kinds, (0, 1)), np.isin(kinds, (0, 2)))
        covered += low <= -0.02 <= high
    assert 935 <= covered <= 980


def test_no_changed_answer_is_not_certainty():
    low, high = metrics.paired_interval(np.ones(20, bool), np.ones(20, bool))
    assert low < -0.05 < 0.05 < high


def test_closeness_over_batches():
    closeness = metrics.Closeness()
    closeness.add(np.array([[3.0, 4.0]]), np.array([[3.3, 4.4]]))
    closeness.add(np.zeros((1, 2)), np.zeros((1, 2)))
    assert (closeness.sqnr_db, closeness.cosine, closeness.largest_error) == pytest.approx((20, 1, 0.4))
    assert metrics.sqnr_db(LOGITS, LOGITS) == metrics.MAX_SQNR_DB


def test_doubtful_labels_are_called_out():
    predicted = RANDOM.integers(0, 9, 200)
    assert metrics.doubt_labels(predicted, predicted, 10) is None
    assert "1-based" in metrics.doubt_labels(predicted, predicted + 1, 10)
    assert "near chance" in metrics.doubt_labels(predicted, predicted[::-1], 10)
    assert "near chance" in metrics.doubt_labels(predicted % 2, predicted[::-1] % 2, 2)
