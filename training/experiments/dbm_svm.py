"""Liu, Wang and Zhang's experiments on Corel, with 70 training and 30 test photos in each class."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics import recall_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from app.vision.preprocessors import SiftAndColour
from app.vision.sift import COLOR_BIN_COUNT
from training.data import public
from training.experiments.results_page import ResultsPage, average_metric, format_metric
from training.experiments.trials import (
    Budget,
    TrialResult,
    TrialRunner,
    compute_accuracy,
    load_examples,
    sample_per_class,
    split_examples,
)
from training.methods import dbm_svm
from training.methods.contract import Examples
from training.methods.dbm_svm import DBMFusionClassifier
from training.methods.visual_words import VisualWords
from training.recipes import get_recipe

# The histogram columns that each SVM baseline reads.
_BASELINE_COLUMNS = {
    "Words alone": np.s_[:-COLOR_BIN_COUNT],
    "Colours alone": np.s_[-COLOR_BIN_COUNT:],
    "Both, concatenated": np.s_[:],
    "Dense words alone": np.s_[:-COLOR_BIN_COUNT],
    "Dense words and colours, concatenated": np.s_[:],
}
# Each variant's factory, which takes a seed, and its parameter overrides.
_DBM_VARIANTS: dict[str, tuple[Callable[[int], DBMFusionClassifier], dict[str, Any]]] = {
    "DBM, paper, without fine-tuning": (dbm_svm.create_paper_classifier, {"tuning_steps": 0}),
    "DBM, paper": (dbm_svm.create_paper_classifier, {}),
    "DBM, tuned, top layer only": (dbm_svm.create_tuned_classifier, {"voices": (0, 0, 1)}),
    "DBM, tuned, without fine-tuning": (dbm_svm.create_tuned_classifier, {"tuning_steps": 0}),
    "DBM, tuned": (dbm_svm.create_tuned_classifier, {}),
}
_TEST_FRACTION = 0.3
_KEYPOINT_PREPROCESSOR = SiftAndColour(side=200, descriptors=512)
_PER_CLASS_TABLE_METHODS = ("Words alone", "Colours alone", "DBM, paper", "DBM, tuned")
_FEW_LABEL_METHODS = ("Concatenated", "DBM, on the labelled photos alone", "DBM, on all 700")
_LABELS_PER_CLASS = (1, 3, 10)
_LAYER_SIZES = (20, 60, 100, 180, 200, 300)
_LAYER_BY_PARAMETER = {"word_units": "g", "colour_units": "h", "joint_units": "z"}


@functools.cache
def _load_histograms(budget: Budget, seed: int, *, dense: bool) -> tuple[Examples, Examples]:
    """Return the (train, test) histograms of one split, with a vocabulary fitted on its training photos only."""
    preprocessor = get_recipe("corel-dbm-svm").preprocessing if dense else _KEYPOINT_PREPROCESSOR
    train, test = split_examples(load_examples(budget, public.load_corel, preprocessor), _TEST_FRACTION, seed)
    words = VisualWords(50 if budget.quick else 1000, seed).fit(train.inputs)
    train, test = (Examples(words.transform(part.inputs), part.labels, part.classes) for part in (train, test))
    return train, test


def _compute_root_histograms(examples: Examples) -> np.ndarray:
    """Return the square roots of the word frequencies and the color fractions, which the SVM baselines read."""
    counts = examples.inputs[:, :-COLOR_BIN_COUNT]
    frequencies = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    return np.asarray(np.sqrt(np.hstack([frequencies, examples.inputs[:, -COLOR_BIN_COUNT:]])))


def _fit_svm(features: np.ndarray, labels: np.ndarray) -> OneVsRestClassifier:
    return OneVsRestClassifier(SVC(C=10)).fit(features, labels)


def _fit_dbm(
    budget: Budget, classifier: DBMFusionClassifier, train: Examples, unlabeled: Any = None, **overrides: Any
) -> DBMFusionClassifier:
    """Fit `classifier` with the parameters in `overrides`, and with its step counts scaled to `budget`."""
    classifier.set_params(**overrides)
    classifier.set_params(steps=budget.scale_count(classifier.steps))
    if classifier.tuning_steps:
        classifier.set_params(tuning_steps=budget.scale_count(classifier.tuning_steps))
    return classifier.fit(train.inputs, train.labels, unlabeled)


def _run_comparison_trial(budget: Budget, seed: int, method: str) -> TrialResult:
    """Return the overall accuracy of a baseline or a DBM variant, and its recall under each class's name."""
    train, test = _load_histograms(budget, seed, dense="Dense" in method or "tuned" in method)
    if method in _BASELINE_COLUMNS:
        columns = _BASELINE_COLUMNS[method]
        svm = _fit_svm(_compute_root_histograms(train)[:, columns], train.labels)
        predictions = svm.predict(_compute_root_histograms(test)[:, columns])
    else:
        create_classifier, overrides = _DBM_VARIANTS[method]
        predictions = _fit_dbm(budget, create_classifier(seed), train, **overrides).predict(test.inputs)
    recalls = 100 * recall_score(test.labels, predictions, average=None)
    recall_by_class = dict(zip(test.classes, recalls.tolist(), strict=True))
    return {"accuracy": compute_accuracy(predictions, test.labels), "classes": test.classes} | recall_by_class


def _run_few_labels_trial(budget: Budget, seed: int, case: tuple[str, int]) -> TrialResult:
    method, labels_per_class = case
    train, test = _load_histograms(budget, seed, dense=True)
    labeled_indices = sample_per_class(train.labels, labels_per_class, seed)
    labeled = train[labeled_indices]
    if method == "Concatenated":
        svm = _fit_svm(_compute_root_histograms(labeled), labeled.labels)
        predictions = svm.predict(_compute_root_histograms(test))
    else:
        unlabeled = np.delete(train.inputs, labeled_indices, axis=0) if method == "DBM, on all 700" else None
        predictions = _fit_dbm(budget, dbm_svm.create_tuned_classifier(seed), labeled, unlabeled).predict(test.inputs)
    return {"accuracy": compute_accuracy(predictions, test.labels)}


def _run_missing_modality_trial(budget: Budget, seed: int, missing: Literal["words", "colours"]) -> TrialResult:
    """Return the accuracy of each imputation method when the test photos lack the `missing` histogram."""
    train, test = _load_histograms(budget, seed, dense=True)
    train_roots = _compute_root_histograms(train)
    test_roots = _compute_root_histograms(test)
    is_word = np.arange(train_roots.shape[1]) < train_roots.shape[1] - COLOR_BIN_COUNT
    is_missing = is_word if missing == "words" else ~is_word

    dbm = _fit_dbm(budget, dbm_svm.create_tuned_classifier(seed), train)
    svm = _fit_svm(train_roots, train.labels)
    single_modality_svm = _fit_svm(train_roots[:, ~is_missing], train.labels)
    regression = RidgeCV().fit(train_roots[:, ~is_missing], train_roots[:, is_missing])
    regressed_roots = test_roots.copy()
    regressed_roots[:, is_missing] = regression.predict(test_roots[:, ~is_missing])
    mean_histograms = np.sqrt(train.inputs).mean(axis=0) ** 2
    predictions_by_method = {
        "Concatenated, filled with the mean": svm.predict(np.where(is_missing, train_roots.mean(axis=0), test_roots)),
        "Concatenated, filled by ridge regression": svm.predict(regressed_roots),
        "DBM, filled with the mean": dbm.predict(np.where(is_missing, mean_histograms, test.inputs)),
        "DBM, filled by the machine": dbm.predict(dbm.filled_in(test.inputs, missing)),
        "Another SVM, trained on what is left": single_modality_svm.predict(test_roots[:, ~is_missing]),
    }
    return {method: compute_accuracy(predictions, test.labels) for method, predictions in predictions_by_method.items()}


def _run_layer_size_trial(budget: Budget, seed: int, case: tuple[str, int]) -> TrialResult:
    """Resize one layer of the paper's DBM, and return the accuracy of an SVM on that layer's activations."""
    parameter, size = case
    train, test = _load_histograms(budget, seed, dense=False)
    dbm = _fit_dbm(budget, dbm_svm.create_paper_classifier(seed), train, **{parameter: size})
    layer = _LAYER_BY_PARAMETER[parameter]
    svm = _fit_svm(getattr(dbm.infer_activations(train.inputs), layer), train.labels)
    predictions = svm.predict(getattr(dbm.infer_activations(test.inputs), layer))
    return {"accuracy": compute_accuracy(predictions, test.labels)}


def reproduce(runner: TrialRunner) -> None:
    """Run the experiments with `runner`, and write dbm-svm.md."""
    page = ResultsPage(runner, "dbm-svm", "DBM fusion and SVM")
    methods = [*_BASELINE_COLUMNS, *_DBM_VARIANTS]
    results = runner.run_experiment("compare", _run_comparison_trial, methods, repeat_count=10)
    description = (
        "Random splits. The first five rows give an RBF-kernel SVM the square roots of the histograms. The tuned rows "
        "have dense words, and the paper's have keypoints."
    )
    page.add_section("What each part buys", description, results)
    page.add_table(["Features", "Accuracy, %"], ([method, format_metric(results[method])] for method in results))
    page.add_section("Each class", "Accuracy in per cent.", results)
    rows = [
        [class_name, *(format_metric(results[method], class_name, decimals=0) for method in _PER_CLASS_TABLE_METHODS)]
        for class_name in results["Words alone"][0]["classes"]
    ]
    page.add_table(["Class", *_PER_CLASS_TABLE_METHODS], rows)

    cases = itertools.product(_FEW_LABEL_METHODS, _LABELS_PER_CLASS)
    results = runner.run_experiment("few_labels", _run_few_labels_trial, cases, repeat_count=5)
    description = (
        "Accuracy in per cent, with the tuned configuration. Every row's vocabulary comes from all 700 photos."
    )
    page.add_section("Few labels", description, results)
    rows = [
        [method, *(format_metric(results[method, count]) for count in _LABELS_PER_CLASS)]
        for method in _FEW_LABEL_METHODS
    ]
    page.add_table(["Features", *(f"{count} a class" for count in _LABELS_PER_CLASS)], rows)

    results = runner.run_experiment("missing", _run_missing_modality_trial, ["words", "colours"], repeat_count=5)
    description = (
        "Accuracy in per cent, with the tuned configuration. Training has both histograms, and a test photo one."
    )
    page.add_section("A missing modality", description, results)
    rows = [
        [method, *(format_metric(results[missing], method) for missing in results)] for method in results["words"][0]
    ]
    page.add_table(["Features", *(f"Without {missing}" for missing in results)], rows)

    cases = itertools.product(_LAYER_BY_PARAMETER, _LAYER_SIZES)
    results = runner.run_experiment("sweep", _run_layer_size_trial, cases, repeat_count=2)
    description = "The paper configuration with one layer resized; an SVM reads that layer alone."
    page.add_section("Hidden sizes", description, results)
    titles = {parameter: f"{parameter.removesuffix('_units').capitalize()} layer" for parameter in _LAYER_BY_PARAMETER}
    page.add_table(
        ["Units", *titles.values()],
        ([size, *(format_metric(results[parameter, size]) for parameter in titles)] for size in _LAYER_SIZES),
    )
    curves = {
        title: (_LAYER_SIZES, [float(average_metric(results[parameter, size])) for size in _LAYER_SIZES])
        for parameter, title in titles.items()
    }
    page.add_plot("sizes", "Units", "Accuracy, %", curves)
    page.write_file()
