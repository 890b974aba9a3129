import numpy as np
import pytest
from river import checks, datasets, evaluate, metrics
from scipy.special import expit

from benchmarks.populations import LINE, PLANE
from isoline import KernelClassifier
from isoline.kernels import fit_svm
from isoline.kernels.svm.solver import LOSSES
from isoline.models.events.rows import Rows


def linear(count, seed=0, dimension=3, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, dimension))
    return X, X[:, 0] + X[:, 1] + noise * rng.normal(size=count) > 0


def accuracy(X, y, last, **options):
    return np.mean((KernelClassifier(**options).process_many(X, y).prediction == y)[-last:])


def sample_of(classifier):
    return classifier.get_state()["fitted"]["sample"]


@pytest.mark.parametrize("loss", LOSSES)
def test_rivers_checks_pass(loss):
    checks.check_estimator(KernelClassifier(loss))  # For a two-class learner, on the bundled Phishing alone.


@pytest.mark.parametrize(("dataset", "least"), [(datasets.Bananas, 0.878), (datasets.Phishing, 0.894)])
def test_accuracy_on_rivers_tables(dataset, least):
    assert evaluate.progressive_val_score(dataset(), KernelClassifier(), metrics.Accuracy()).get() > least


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("population", [LINE, PLANE], ids=lambda population: population.name)
def test_error_nears_the_bayes_error(loss, population):
    classifier = KernelClassifier(loss)
    classifier.learn_many(*population.draw(16_000, 0))
    error = population.error(classifier.classify_many(population.grid).prediction)
    assert error < population.bayes_error + 0.01


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("offset", [0, -4])
def test_probabilities_are_calibrated(loss, offset):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 2))
    y = rng.random(len(X)) < expit(2 * X[:, 0] + offset)
    p, y = KernelClassifier(loss).process_many(X, y).probability[5000:], y[5000:]
    gaps = [abs(p[rows].mean() - y[rows].mean()) for rows in np.array_split(np.argsort(p), 10)]
    assert np.mean(gaps) < 0.025


def test_decision_is_the_papers_f_at_the_given_lam():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 50, (400, 1))
    y = rng.random(400) < X[:, 0] / 50
    classifier = KernelClassifier("least_squares", lam=0.01, refit_every=1, half_life=1e12)
    classifier.learn_many(X, y)
    fitted = classifier.get_state()["fitted"]
    sigma = np.sqrt(np.log2(np.e) / 2) / float(fitted["gains"][0] * fitted["geometry"]["axes"][0, 2])
    expected = fit_svm(X, y, sigma=sigma, lam=0.01, loss="least_squares")(X)
    np.testing.assert_allclose([classifier.decision_one({0: x}) for x in X[:, 0]], expected, atol=0.05)
    assert classifier.last_fit.lam == pytest.approx(0.01)


def test_a_large_lam_shrinks_f_but_still_classifies():
    X, y = linear(3000)
    answers = KernelClassifier(lam=1e6).process_many(X, y)
    assert np.abs(answers.decision).max() < 1e-5
    assert np.mean((answers.prediction == y)[1000:]) > 0.88


def test_sigma_shrinks_along_the_schedule():
    fits = KernelClassifier(bandwidth_constant=2, bandwidth_rate=0.25).process_many(*linear(3000)).fits
    for row, fit in fits:
        assert fit.n == row + 1
        assert fit.sigma == pytest.approx(2 * (fit.n * 3072 / (fit.n + 3072)) ** -0.25)
    assert len(fits) >= 4


def test_a_rare_class_keeps_its_share_and_its_weight():
    rng = np.random.default_rng(0)
    y = rng.random(100_000) < 0.002
    classifier = KernelClassifier(reservoir_size=256, half_life=1e9, refit_every=5000)
    answers = classifier.process_many(rng.normal(size=(len(y), 2)) + 4 * y[:, None], y)
    sample = sample_of(classifier)
    rare = sample["sign"] > 0
    assert len(rare) <= 256
    assert rare.mean() > 0.3
    assert sample["weight"][rare].sum() / sample["weight"].sum() == pytest.approx(y.mean(), rel=0.35)
    assert answers.prediction[y][-100:].mean() > 0.8


def test_units_do_not_matter():
    X, y = linear(3000)
    assert accuracy(X * [1e-6, 1e6, 1] + [0, 0, 1e9], y, 2000) == pytest.approx(
        accuracy(X, y, 2000), abs=0.01
    )


def test_irrelevant_features_are_weighed_down():
    X = np.random.default_rng(0).normal(size=(6000, 12))
    assert accuracy(X, X[:, 0] * X[:, 1] > 0, 1000) > 0.93


def test_extreme_values_do_no_harm():
    X, y = linear(4000)
    X[::50, 0] *= 1e300
    X[7::50, 2] = np.inf
    answers = KernelClassifier().process_many(X, y)
    assert np.isfinite(answers.decision).all()
    assert np.mean((answers.prediction == y)[2000:]) > 0.9


def test_a_new_rule_is_learned_soon():
    X, y = linear(31_000)
    y[30_000:] ^= True
    assert accuracy(X, y, 800) > 0.85


def test_noise_and_bursts_of_one_class_are_not_a_new_rule():
    X, y = linear(200_000, noise=1.0)
    y[100_000:100_300] = True
    assert all(fit.n == row + 1 for row, fit in KernelClassifier().process_many(X, y).fits)


def test_renamed_features_are_taken_up():
    (X, y), classifier = linear(14_000), KernelClassifier()
    classifier.learn_many(Rows(("a", "b", "c"), X[:12_000]), y[:12_000])
    answers = classifier.process_many(Rows(("d", "e", "f"), X[12_000:]), y[12_000:])
    assert np.mean((answers.prediction == y[12_000:])[1000:]) > 0.85


def test_categories_and_lags_are_features():
    rng, classifier, hits = np.random.default_rng(0), KernelClassifier(lags=1, categorical=["shop"]), []
    values, shops = rng.normal(size=4001), rng.choice(list("abcd"), 4001)
    for before, value, shop in zip(values[:-1], values[1:], shops[1:], strict=True):
        x, y = {"value": value, "shop": shop}, (before > 0) != (shop in "ab")
        hits.append(classifier.predict_one(x) == y)
        classifier.learn_one(x, y if rng.random() < 0.5 else None)
    assert np.mean(hits[-1000:]) > 0.9


def test_it_is_ready_once_there_is_a_fit_and_both_classes():
    X, y = linear(60)
    y[:40], y[40], X[50] = False, True, np.nan
    answers = KernelClassifier().process_many(X, y)
    assert np.flatnonzero(~answers.ready).tolist() == [*range(41), 50]
    assert answers.probability[0] == 0.5
    assert not answers.prediction[:41].any()


def test_the_fourier_stage_changes_no_answer():
    X, y = linear(5000, noise=0.1)
    fast, exact = (KernelClassifier("logistic", 2048, count, refit_every=1500) for count in (512, 0))
    for classifier in (fast, exact):
        classifier.learn_many(X, y)
    assert fast.get_state()["fitted"]["waves"].shape == (2, 512)
    events = [dict(enumerate(row)) for row in linear(3000, seed=1)[0].tolist()]
    for x in events:
        assert fast.predict_one(x) == exact.predict_one(x)
        assert fast.predict_proba_one(x) == exact.predict_proba_one(x)


@pytest.mark.parametrize("bad", [{"loss": "huber"}, {"reservoir_size": 1}, {"lam": -1}])
def test_bad_options_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        KernelClassifier(**bad)


@pytest.mark.parametrize("sentinel", [float(np.finfo(np.float32).max), -1e300])
def test_a_value_too_large_to_store_scores_the_same_after_a_restore(sentinel):
    X, y = linear(400)
    X[300::10, 0], y[300::10] = sentinel, False
    classifier = KernelClassifier()
    classifier.learn_many(X[:301], y[:301])
    restored = KernelClassifier.from_bytes(classifier.to_bytes())
    own, other = (each.process_many(X[301:], y[301:]).probability for each in (classifier, restored))
    assert own.tolist() == other.tolist()
