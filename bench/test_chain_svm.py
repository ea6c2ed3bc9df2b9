"""ChainSVM against dlib and CRFsuite's perceptron, its accuracy, and its growth with size."""

import functools
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import GridSearchCV, KFold

import fastcvx as fc
from bench import conll
from bench.harness import Job, measure
from bench.test_chain_crf import GROUP, chunks, ocr

# Lower bounds on the optimum, proven by fits to a tolerance of 1e-4.
OCR_BOUNDS = {("hamming", 0.1): 1742.82, ("edit", 0.1): 1738.18, ("hamming", 1): 13628.9}
DLIB_EPSILON = 0.028
# What `choose_kernel` gives for either training set.
KERNEL = {"gamma": 0.04, "C": 3}
KERNEL_COMPONENTS = 2000


def hamming_objective(coef, transition, C):
    """The objective on OCR without intercepts, by a plain Viterbi pass."""
    total = 0.0
    for x, word in zip(*ocr(), strict=True):
        truth = np.array([ord(letter) - ord("a") for letter in word])
        scores = x @ coef.T
        best, *rows = scores + (np.arange(26) != truth[:, None])
        for row in rows:
            best = row + (best[:, None] + transition).max(axis=0)
        total += best.max() - scores[range(len(x)), truth].sum()
        total -= transition[truth[:-1], truth[1:]].sum()
    return float(((coef**2).sum() + (transition**2).sum()) / 2 + C * total)


def figures(model):
    assert model.result_.success
    return {"objective": model.result_.fun, "passes": model.n_iter_}


def ocr_ours(loss="hamming", C=0.1):
    X, y = ocr()

    def check(model):
        if loss == "hamming":
            objective = hamming_objective(model.coef_, model.transition_, C)
            assert model.result_.fun == pytest.approx(objective)
        assert model.result_.fun <= 1.01 * OCR_BOUNDS[loss, C]
        return {**figures(model), "accuracy": model.score(*ocr(False))}

    return Job(lambda: fc.ChainSVM(C=C, loss=loss, fit_intercept=False).fit(X, y), check)


def ocr_dlib(program):
    numbers = [len(ocr()[0])]
    for x, word in zip(*ocr(), strict=True):
        numbers.append(len(word))
        for row, letter in zip(x, word, strict=True):
            numbers += [ord(letter) - ord("a"), np.count_nonzero(row), *np.flatnonzero(row)]
    command, text = [program, "0.1", str(DLIB_EPSILON), "2"], " ".join(map(str, numbers))

    def check(output):
        coef, transition = np.split(output[1:], [26 * 129])
        objective = hamming_objective(coef.reshape(26, 129), transition.reshape(26, 26), 0.1)
        assert objective <= 1.01 * OCR_BOUNDS["hamming", 0.1]
        return {"objective": objective}

    return Job(
        lambda: np.array(subprocess.check_output(command, input=text, text=True).split(), float),
        check,
        clock=lambda output: float(output[0]),
    )


def small_ocr(solver):
    X, y = ocr(False)
    model = fc.ChainSVM(solver=solver, tol={"auto": 1e-2, "sgd": 5e-2, "gd": 0.3}[solver])
    return Job(lambda: model.fit(X, y), figures)


def conll_ours(loss, sentences=None):
    X, y = (part[:sentences] for part in chunks("train"))

    def check(model):
        X_test, y_test = chunks("test")
        return {**figures(model), "f1": conll.chunk_f1(y_test, model.predict(X_test))}

    return Job(lambda: fc.ChainSVM(loss=loss, all_possible_states=False).fit(X, y), check)


def conll_perceptron():
    import pycrfsuite

    X, y = chunks("train")

    def run():
        trainer = pycrfsuite.Trainer("ap", {"max_iterations": 10}, verbose=False)
        tagger = pycrfsuite.Tagger()
        for pair in zip(X, y, strict=True):
            trainer.append(*pair)
        with tempfile.TemporaryDirectory() as folder:
            trainer.train(str(Path(folder, "model")))
            tagger.open(str(Path(folder, "model")))
        return tagger

    def check(tagger):
        X_test, y_test = chunks("test")
        return {"f1": conll.chunk_f1(y_test, map(tagger.tag, X_test))}

    return Job(run, check)


def kernel_model(components, gamma, C):
    feature_map = Nystroem(gamma=gamma, n_components=components, random_state=0)
    return fc.ChainSVM(C=C, feature_map=feature_map)


def choose_kernel(train):
    """Cross-validation on 626 training words: all of fold 0, or a tenth of folds 1 to 9."""
    X, y = (part[:: 10 if train else 1] for part in ocr(train))
    grid = {"feature_map__gamma": [0.02, 0.04, 0.08], "C": [1, 3, 10]}
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(kernel_model(1000, None, 1), grid, cv=folds, refit=False).fit(X, y)
    return search.best_params_


def steps(shape, copies, loss):
    """Three iterations on copies of OCR's words, or on one sequence of 100,000 positions a copy."""
    X, y = ocr()
    if shape == "one":
        rows = np.arange(100_000 * copies) % sum(map(len, y))
        X, y = [np.vstack(X).astype(np.uint8)[rows]], [np.array(list("".join(y)))[rows]]
    else:
        X, y = [x.astype(np.uint8) for x in X] * copies, y * copies

    def run():
        with pytest.warns(match="max_iter"):
            model = fc.ChainSVM(C=0.1 / copies, loss=loss, tol=1e-6, max_iter=3).fit(X, y)
        return model.predict(X)

    def check(predicted):
        assert list(map(len, predicted)) == list(map(len, y))
        tracemalloc.start()
        run()
        return {"peak_bytes": tracemalloc.get_traced_memory()[1]}

    return Job(run, check)


measured = functools.cache(measure)


@pytest.mark.parametrize(
    ("loss", "C", "max_passes"), [("hamming", 0.1, 12), ("edit", 0.1, 12), ("hamming", 1, 22)]
)
def test_fit_ocr(regression, loss, C, max_passes):
    regression(ocr_ours(loss, C), max_passes=max_passes)


@pytest.mark.parametrize(("solver", "max_passes"), [("auto", 30), ("sgd", 100), ("gd", 500)])
def test_fit_one_fold(regression, solver, max_passes):
    regression(small_ocr(solver), max_passes=max_passes)


def test_fit_dicts(regression):
    assert regression(conll_ours("edit", 500), max_passes=28)["f1"] > 85


def test_fit_kernel_map(regression):
    X, y = ocr(False)
    regression(Job(lambda: kernel_model(500, 0.02, 1).fit(X, y), figures), max_passes=20)


def test_ocr_against_dlib(compare):
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("dlib_ocr.cpp"), str(Path(folder, "dlib_ocr"))
        flags = [
            "-O3",
            "-march=native",
            "-ldlib",
            "-l:libblas.so.3",
            "-l:liblapack.so.3",
            "-pthread",
        ]
        subprocess.run(["c++", source, *flags, "-o", program], check=True)
        peers = {"dlib": measure(ocr_dlib, program)}
    compare("OCR SVM to a 1% gap", measured(ocr_ours), peers, target=50, group=GROUP)


def test_ocr_edit_loss(compare):
    edit, others = measure(ocr_ours, "edit"), {"Hamming loss": measured(ocr_ours)}
    compare("OCR SVM, edit loss", edit, others, target=1 / 1.25, group=GROUP, peer=False)


def test_ocr_larger_C(compare):
    larger, others = measure(ocr_ours, C=1), {"C=0.1": measured(ocr_ours)}
    compare("OCR SVM, C=1", larger, others, target=1 / 4, group=GROUP, peer=False)


def test_conll_against_perceptron(compare):
    ours, peer = measured(conll_ours, "hamming"), measure(conll_perceptron)
    compare("CoNLL SVM from dicts", ours, {"CRFsuite perceptron": peer}, target=2, group=GROUP)
    assert ours["f1"] >= peer["f1"]


def test_conll_edit_loss(compare):
    edit, others = measure(conll_ours, "edit"), {"Hamming loss": measured(conll_ours, "hamming")}
    compare("CoNLL SVM, edit loss", edit, others, target=1 / 3, group=GROUP, peer=False)
    crf = fc.ChainCRF(all_possible_states=False).fit(*chunks("train"))
    X_test, y_test = chunks("test")
    assert edit["f1"] >= conll.chunk_f1(y_test, crf.predict(X_test)) - 0.3


@pytest.mark.parametrize(
    ("shape", "name"), [("many", "SVM on 10 × OCR"), ("one", "SVM on a million positions")]
)
def test_growth_is_linear(compare, shape, name):
    loss = "edit" if shape == "many" else "hamming"
    small, large = measure(steps, shape, 1, loss), measure(steps, shape, 10, loss)
    tenfold = {"10 × a tenth of it": {key: 10 * value for key, value in small.items()}}
    compare(name, large, tenfold, target=2 / 3, group=GROUP, peer=False)
    assert large["peak_bytes"] < 12 * small["peak_bytes"]


@pytest.mark.parametrize(("nine_folds", "limit"), [(True, 0.06), (False, 0.13)])
def test_kernel_map_accuracy(compare, nine_folds, limit):
    """Asks for `compare` only to run with the slow benchmarks."""
    model = kernel_model(KERNEL_COMPONENTS, **KERNEL).fit(*ocr(nine_folds))
    error = 1 - model.score(*ocr(not nine_folds))
    print(f"character error {error:.2%} after {model.n_iter_} iterations")
    assert error <= limit
