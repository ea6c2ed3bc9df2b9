"""ChainCRF against CRFsuite, its growth with size, and n-best and lexicon decoding."""

import resource
import string
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import fastcvx as fc
from bench import conll
from bench.data import data_file
from bench.harness import Job, isolated, measure

GROUP = "Sequences"
PARTS = "train", "test"
# The lowest objective of either tool at C=1, and enough iterations for CRFsuite to get within 1e-4.
OCR_OPTIMUM = 15850.19
OCR_CRFSUITE_ITERATIONS = 270


def ocr(train=True):
    """Folds 1 to 9 or fold 0, with a constant column."""
    words, strings, folds = fc.datasets.load_ocr_letters()
    kept = np.flatnonzero((folds != 0) == train)
    return [np.c_[words[i], np.ones(len(words[i]))] for i in kept], [strings[i] for i in kept]


def chunks(part):
    return conll.load(data_file(f"conll2000.{part}.txt").parent, part)


def pixel_names(words):
    return [[list(map(str, np.flatnonzero(row))) for row in word] for word in words]


def fit_figures(model):
    assert model.result_.success
    return {"objective": model.result_.fun, "passes": model.n_iter_}


def objective_of(model, X, y):
    """The L2 objective at C=1 without intercepts, by a plain forward pass."""
    codes = {label: code for code, label in enumerate(model.classes_)}
    total = ((model.coef_**2).sum() + (model.transition_**2).sum()) / 2
    for x, labels in zip(X, y, strict=True):
        scores, path = x @ model.coef_.T, [codes[label] for label in labels]
        forward = scores[0]
        for row in scores[1:]:
            top = forward.max()
            forward = row + top + np.log(np.exp(forward - top) @ np.exp(model.transition_))
        total += np.logaddexp.reduce(forward) - scores[range(len(path)), path].sum()
        total -= model.transition_[path[:-1], path[1:]].sum()
    return float(total)


def crfsuite_fit(X, y, params):
    """The log of each iteration, and an open tagger."""
    import pycrfsuite

    trainer, tagger = pycrfsuite.Trainer(params=params, verbose=False), pycrfsuite.Tagger()
    for pair in zip(X, y, strict=True):
        trainer.append(*pair)
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(str(Path(folder, "model")))
        tagger.open(str(Path(folder, "model")))
    return trainer.logparser.iterations, tagger


def ocr_params(iterations):
    every = {"feature.possible_states": True, "feature.possible_transitions": True}
    return {"c2": 0.5, "max_iterations": iterations, "epsilon": 0, "delta": 0, **every}


def ocr_ours():
    X, y = ocr()

    def check(model):
        objective = objective_of(model, X, y)
        assert objective <= OCR_OPTIMUM * (1 + 1e-4)
        return {**fit_figures(model), "objective": objective, "accuracy": model.score(*ocr(False))}

    return Job(lambda: fc.ChainCRF(fit_intercept=False).fit(X, y), check)


def ocr_crfsuite():
    X, y = ocr()
    X, y = pixel_names(X), list(map(list, y))

    def run():
        started = time.perf_counter()
        log = crfsuite_fit(X, y, ocr_params(OCR_CRFSUITE_ITERATIONS))[0]
        reached = next(step for step in log if step["loss"] <= OCR_OPTIMUM * (1 + 1e-4))
        surplus = sum(step["time"] for step in log[reached["num"] :])
        return reached, time.perf_counter() - started - surplus

    def check(output):
        return {"objective": output[0]["loss"], "passes": output[0]["num"]}

    return Job(run, check, clock=lambda output: output[1])


def conll_ours(sentences=None, **options):
    X, y = (part[:sentences] for part in chunks("train"))

    def check(model):
        X_test, y_test = chunks("test")
        return {**fit_figures(model), "f1": conll.chunk_f1(y_test, model.predict(X_test))}

    return Job(lambda: fc.ChainCRF(**{"all_possible_states": False, **options}).fit(X, y), check)


def conll_crfsuite():
    X, y = chunks("train")

    def check(output):
        X_test, y_test = chunks("test")
        return {
            "passes": len(output[0]),
            "f1": conll.chunk_f1(y_test, map(output[1].tag, X_test)),
        }

    return Job(lambda: crfsuite_fit(X, y, {}), check)


def conll_peak_bytes():
    """The peak memory of a process that loads the dicts and fits them."""
    conll_ours().run()
    usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return usage if sys.platform == "darwin" else usage * 1024


def prediction(data, ours, sentences=None):
    """Decoding costs the same for any weights of one shape, so both tools train only briefly."""
    (X, y), (X_test, y_test) = map(ocr, (True, False)) if data == "ocr" else map(chunks, PARTS)
    X, y = X[:sentences], y[:sentences]

    def check(predicted):
        accuracy = fc.metrics.position_accuracy(y_test, predicted)
        assert accuracy > 0.4
        return {}

    if ours:
        model = fc.ChainCRF(tol=0.5, all_possible_states=data == "ocr").fit(X, y)
        return Job(lambda: model.predict(X_test), check)
    if data == "ocr":
        X, X_test = pixel_names(X), pixel_names(X_test)
    params = ocr_params(10) if data == "ocr" else {"max_iterations": 10}
    tagger = crfsuite_fit(X, list(map(list, y)), params)[1]
    return Job(lambda: [tagger.tag(x) for x in X_test], check)


def steps(shape, copies):
    """Ten iterations on copies of OCR's words, or on one sequence of 100,000 positions a copy."""
    X, y = ocr()
    if shape == "one":
        rows = np.arange(100_000 * copies) % sum(map(len, y))
        X, y = [np.vstack(X)[rows].astype(np.uint8)], [np.array(list("".join(y)))[rows]]
    else:
        X, y = [x.astype(np.uint8) for x in X] * copies, y * copies

    def run():
        with pytest.warns(match="max_iter"):
            model = fc.ChainCRF(C=1 / copies, max_iter=10).fit(X, y)
        return model.predict_marginals(X)

    def check(marginals):
        np.testing.assert_allclose(np.vstack(marginals).sum(axis=1), 1)
        tracemalloc.start()
        run()
        return {"peak_bytes": tracemalloc.get_traced_memory()[1]}

    return Job(run, check)


def decoding(kind, words=None):
    X, y = ocr(False)
    model = fc.ChainCRF(tol=0.1).fit(X, y)
    rng = np.random.default_rng(0)
    text = "".join(rng.choice(list(string.ascii_lowercase), 1_400_000))
    lexicon = [text[14 * i : 14 * i + 3 + i % 12] for i in range(100_000)] + sorted(set(y))
    X, y = X[:words], y[:words]
    call, read = {
        "predict": (lambda: model.predict(X), lambda word: word),
        "lexicon": (lambda: model.predict(X, lexicon=lexicon), lambda word: word),
        "nbest": (lambda: model.predict_nbest(X, 10), lambda ranked: ranked[0][0]),
        "marginals": (lambda: model.predict_marginals(X), lambda p: model.classes_[p.argmax(1)]),
    }[kind]

    def check(output):
        accuracy = fc.metrics.position_accuracy(y, list(map(read, output)))
        assert accuracy > 0.9
        return {"accuracy": accuracy}

    return Job(call, check)


def test_fit_ocr(regression):
    regression(ocr_ours(), max_passes=90)


@pytest.mark.parametrize(
    ("options", "max_passes"),
    [
        ({}, 10),
        ({"solver": "lbfgs"}, 100),
        ({"solver": "lbfgs", "l1_ratio": 0.5}, 120),
        ({"C": 1 / 0.3, "l1_ratio": 1 / 3}, 20),
        ({"l1_ratio": 0.998}, 300),
    ],
    ids=["auto", "lbfgs", "owlqn", "elastic net", "nearly L1"],
)
def test_fit_dicts(regression, options, max_passes):
    assert regression(conll_ours(500, **options), max_passes=max_passes)["f1"] > 85


@pytest.mark.parametrize("data", ["ocr", "conll"])
def test_predict(regression, data):
    regression(prediction(data, True, 1000))


@pytest.mark.parametrize("words", [1, None], ids=["one", "all"])
@pytest.mark.parametrize("kind", ["predict", "lexicon", "nbest", "marginals"])
def test_decode(regression, kind, words):
    regression(decoding(kind, words))


def test_predict_one_sentence(regression):
    X, y = (part[:200] for part in chunks("train"))
    model = fc.ChainCRF(all_possible_states=False).fit(X, y)

    def check(predicted):
        assert predicted == y[:1]
        return {}

    regression(Job(lambda: model.predict(X[:1]), check))


def test_fit_few_sentences(regression):
    regression(conll_ours(5), max_passes=40)


def test_score(regression):
    X, y = ocr(False)
    model = fc.ChainCRF(tol=0.1).fit(X, y)
    regression(Job(lambda: model.score(X, y), lambda accuracy: {"accuracy": accuracy}))


@pytest.mark.parametrize("count", [1, 6000])
@pytest.mark.parametrize("kind", [str, list])
@pytest.mark.parametrize("metric", fc.metrics.__all__)
def test_metric(regression, metric, kind, count):
    words = fc.datasets.load_ocr_letters()[1][:count]
    truths, guesses = list(map(kind, words)), [kind(word.replace("m", "n")) for word in words]
    score = getattr(fc.metrics, metric)
    regression(Job(lambda: score(truths, guesses), lambda value: {"score": value}))


def test_load_ocr_letters(regression):
    regression(Job(fc.datasets.load_ocr_letters, lambda data: {"words": len(data[0])}))


def test_bio_transitions(regression):
    tags = [f"{place}-{kind}" for place in "BI" for kind in range(50)] * 100
    regression(Job(lambda: fc.bio_transitions(tags), lambda pairs: {"pairs": len(pairs)}))


def test_ocr_against_crfsuite(compare):
    peers = {"CRFsuite": measure(ocr_crfsuite)}
    compare("OCR CRF to 1e-4", measure(ocr_ours), peers, target=20, group=GROUP)


def test_conll_against_crfsuite(compare):
    ours, peer = measure(conll_ours), measure(conll_crfsuite)
    ours["peak_bytes"] = isolated(conll_peak_bytes)
    compare("CoNLL CRF from dicts", ours, {"CRFsuite": peer}, target=4, group=GROUP)
    assert ours["f1"] >= max(peer["f1"], 93.6)
    assert ours["peak_bytes"] < 1.5e9


@pytest.mark.parametrize(
    ("data", "name", "target"), [("ocr", "OCR prediction", 5), ("conll", "CoNLL prediction", 2)]
)
def test_prediction_against_crfsuite(compare, data, name, target):
    ours, peer = measure(prediction, data, True), measure(prediction, data, False)
    compare(name, ours, {"CRFsuite": peer}, target=target, group=GROUP)


@pytest.mark.parametrize(
    ("shape", "name"), [("many", "CRF on 10 × OCR"), ("one", "CRF on a million positions")]
)
def test_growth_is_linear(compare, shape, name):
    small, large = measure(steps, shape, 1), measure(steps, shape, 10)
    tenfold = {"10 × a tenth of it": {key: 10 * value for key, value in small.items()}}
    compare(name, large, tenfold, target=2 / 3, group=GROUP, peer=False)
    assert large["peak_bytes"] < 12 * small["peak_bytes"]
