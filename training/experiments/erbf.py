"""Zhao and Sun's experiments on ORL, with five training and five test images of each person."""

import time
import warnings
from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from training.data import public
from training.experiments.results_page import ResultsPage, format_metric
from training.experiments.trials import (
    Budget,
    TrialResult,
    TrialRunner,
    compute_accuracy,
    load_examples,
    split_examples,
)
from training.methods.elastic_rbf import (
    PAPER_COMPONENT_COUNT,
    ElasticRBFClassifier,
    build_paper_pipeline,
    build_tuned_pipeline,
)
from training.methods.face_space import AUGMENTED_COPY_COUNT, fit_with_augmentation
from training.recipes import get_recipe


def _build_baseline(seed: int, *steps: BaseEstimator) -> Pipeline:
    return make_pipeline(PCA(PAPER_COMPONENT_COUNT, random_state=seed), *steps)


def _build_mlp_baseline(seed: int) -> Pipeline:
    mlp = MLPClassifier(activation="logistic", solver="sgd", learning_rate_init=0.3, max_iter=1000, random_state=seed)
    return _build_baseline(seed, StandardScaler(), mlp)


_TEST_FRACTION = 0.5
_PLAIN_RBF_PARAMETERS = {"elasticrbfclassifier__rounds": 0, "elasticrbfclassifier__unit_rate": 0}
# Each method's pipeline factory, which takes a seed, and its number of augmented copies.
_METHODS: dict[str, tuple[Callable[[int], Pipeline], int]] = {
    "Nearest neighbour": (lambda seed: _build_baseline(seed, KNeighborsClassifier(1)), 0),
    "BP network": (_build_mlp_baseline, 0),
    "Plain RBF": (lambda seed: build_paper_pipeline(seed).set_params(**_PLAIN_RBF_PARAMETERS), 0),
    "Elastic RBF, paper": (build_paper_pipeline, 0),
    "Plain RBF, with the tuned features and copies": (
        lambda seed: build_tuned_pipeline(seed).set_params(**_PLAIN_RBF_PARAMETERS),
        AUGMENTED_COPY_COUNT,
    ),
    "Elastic RBF, tuned, with no unit deleted": (
        lambda seed: build_tuned_pipeline(seed).set_params(elasticrbfclassifier__unit_threshold=0),
        AUGMENTED_COPY_COUNT,
    ),
    "Elastic RBF, tuned": (build_tuned_pipeline, AUGMENTED_COPY_COUNT),
}
# Each swept parameter's title and values.
_SWEEPS = {
    "activity_threshold": ("Activity threshold", (0.005, 0.008, 0.01, 0.012, 0.015, 0.02)),
    "link_threshold": ("γ", (0, 0.01, 0.05, 0.1, 0.2, 0.3)),
    "rate": ("Learning rate δ", (0.05, 0.1, 0.15)),
}


def _fit_and_evaluate(budget: Budget, seed: int, pipeline: Pipeline, copy_count: int) -> TrialResult:
    """Return the test accuracy and the CPU time of the fit, and for an RBF network its size and training errors."""
    examples = load_examples(budget, public.load_orl, get_recipe("orl-erbf").preprocessing)
    train, test = split_examples(examples, _TEST_FRACTION, seed)
    start_time = time.process_time()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the paper also limits iterations
        fit_with_augmentation(pipeline, train, copy_count, seed)
    result: TrialResult = {"seconds": time.process_time() - start_time}
    predictions = pipeline.predict(test.inputs.reshape(len(test), -1))
    result["accuracy"] = compute_accuracy(predictions, np.array(test.classes)[test.labels])
    network = pipeline[-1]
    if isinstance(network, ElasticRBFClassifier):
        result |= {"units": len(network.centres_), "links": 100 * network.links_.mean()}
        result |= {"error": network.errors_[-1], "errors": network.errors_}
    return result


def _run_comparison_trial(budget: Budget, seed: int, method: str) -> TrialResult:
    build_pipeline, copy_count = _METHODS[method]
    return _fit_and_evaluate(budget, seed, build_pipeline(seed), copy_count)


def _run_sweep_trial(budget: Budget, seed: int, case: tuple[str, float]) -> TrialResult:
    parameter, value = case
    pipeline = build_paper_pipeline(seed)
    pipeline[-1].set_params(**{parameter: value})
    return _fit_and_evaluate(budget, seed, pipeline, copy_count=0)


def reproduce(runner: TrialRunner) -> None:
    """Run the experiments with `runner`, and write erbf.md."""
    page = ResultsPage(runner, "erbf", "Elastic RBF")
    results = runner.run_experiment("compare", _run_comparison_trial, _METHODS, repeat_count=10)
    page.add_section("Against other networks", "Random splits of ORL, five pictures a person to train.", results)
    rows: list[list[object]] = []
    for method, repeats in results.items():
        units = format_metric(repeats, "units", decimals=0) if "units" in repeats[0] else ""
        rows.append([method, format_metric(repeats), units, format_metric(repeats, "seconds", decimals=2)])
    page.add_table(["Network", "Accuracy, %", "Units", "Seconds"], rows)

    first_split_errors = {}
    for parameter, (title, values) in _SWEEPS.items():
        cases = [(parameter, value) for value in values]
        results = runner.run_experiment("sweep", _run_sweep_trial, cases, repeat_count=5)
        page.add_section(title, "The paper configuration with this one setting changed.", results)
        decimals_by_metric = {"units": 0, "links": 0, "error": 3, "accuracy": 1}
        rows = [
            [value, *(format_metric(repeats, metric, decimals) for metric, decimals in decimals_by_metric.items())]
            for (_, value), repeats in results.items()
        ]
        page.add_table([title, "Units", "Links kept, %", "Training error E", "Accuracy, %"], rows)
        first_split_errors[parameter] = {value: repeats[0]["errors"] for (_, value), repeats in results.items()}

    curves = {f"δ = {rate}": (range(1, len(errors) + 1), errors) for rate, errors in first_split_errors["rate"].items()}
    page.add_paragraph("The first split's error. Each sudden drop is a round of splitting and pruning.")
    page.add_plot("error", "Iteration", "Training error E", curves)
    page.write_file()
