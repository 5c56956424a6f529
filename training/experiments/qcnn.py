"""Compares the quaternion CNN with real-valued networks on Corel and CIFAR-10. The paper has no experiments."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import nn

from app.vision.preprocessors import Photo, Preprocessor
from training.data import public
from training.experiments.results_page import ResultsPage, format_metric
from training.experiments.trials import (
    Budget,
    ResultsByCase,
    TrialResult,
    TrialRunner,
    compute_accuracy,
    evaluate_network,
    load_examples,
    sample_per_class,
    split_examples,
)
from training.methods import quaternion_cnn
from training.methods.backprop import TrainingConfig, backpropagate
from training.methods.contract import Examples, Run, to_float_nchw
from training.methods.quaternion_cnn import PAPER_TRAINING, TUNED, UNCROPPED_TRAINING, PaperQuaternionCNN, QuaternionCNN
from training.recipes import get_recipe

_PAPER_METHOD = "Quaternion, paper"
# A quaternion weight has 4 parameters and a real 3 x 3 block has 9, so real layers match at √(4/9) of the width.
_EQUAL_SIZE_WIDTHS = tuple(round(2 / 3 * width) for width in TUNED.widths)
_TUNED_CONFIGS = {
    "Quaternion, tuned": TUNED,
    "Real, of the same shape": replace(TUNED, real=True),
    "Real, with as many parameters": replace(TUNED, real=True, widths=_EQUAL_SIZE_WIDTHS),
}
_COREL_TEST_FRACTION = 0.3
_TEST_BATCH_SIZE = 500
_CIFAR_EPOCHS = 15
_IMAGES_PER_CLASS = (5, 10, 20)
_HUE_ROTATION = Rotation.from_rotvec(np.full(3, 30 / 3**0.5), degrees=True).as_matrix()  # 30° about the gray axis
_COLOR_SHIFTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Darker": lambda rgb: 0.6 * rgb,
    "Brighter": lambda rgb: rgb**0.6,
    "Warm light": lambda rgb: rgb * (1.15, 1, 0.8),
    "Cool light": lambda rgb: rgb * (0.8, 1, 1.15),
    "Hue turned": lambda rgb: rgb @ _HUE_ROTATION.T,
    "Grey": lambda rgb: rgb @ np.full((3, 3), 1 / 3),
}


def _count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def _evaluate_paper_network(budget: Budget, seed: int, train: Examples, test: Examples, epochs: int) -> TrialResult:
    """Train the paper's network, and return its test accuracy and parameter count."""
    network = PaperQuaternionCNN(train.inputs.shape[1], len(train.classes))
    backpropagate(network, train, budget.scale_config(replace(PAPER_TRAINING, epochs=epochs)), Run(seed))
    network.cpu()
    with torch.no_grad():
        outputs = torch.cat(
            [network(to_float_nchw(batch)) for batch in torch.tensor(test.inputs).split(_TEST_BATCH_SIZE)]
        )
    predictions = outputs.mean(2).argmax(1).numpy()
    return {"accuracy": compute_accuracy(predictions, test.labels), "parameters": _count_parameters(network)}


def _evaluate_tuned_network(
    budget: Budget,
    seed: int,
    train: Examples,
    test: Examples,
    method: str,
    training: TrainingConfig = TUNED.training,
    with_color_shifts: bool = False,
) -> TrialResult:
    """Train a tuned network, and return its parameter count and test accuracy, optionally under each color shift."""
    config = replace(_TUNED_CONFIGS[method], training=budget.scale_config(training))
    # `fit` returns real convolutions, so the parameters are counted on a new network.
    result: TrialResult = {
        "parameters": _count_parameters(QuaternionCNN(len(train.classes), config.widths, config.real))
    }
    network = quaternion_cnn.fit(train, Run(seed), config).network
    result["accuracy"] = evaluate_network(network, test.inputs, test.labels)
    if with_color_shifts:
        for name, shift_colors in _COLOR_SHIFTS.items():
            shifted = (255 * shift_colors(test.inputs / 255)).clip(0, 255).astype(np.uint8)
            result[name] = evaluate_network(network, shifted, test.labels)
    return result


def _split_corel(budget: Budget, seed: int, preprocessor: Preprocessor) -> tuple[Examples, Examples]:
    return split_examples(load_examples(budget, public.load_corel, preprocessor), _COREL_TEST_FRACTION, seed)


def _run_corel_trial(budget: Budget, seed: int, method: str) -> TrialResult:
    if method == _PAPER_METHOD:
        train, test = _split_corel(budget, seed, Photo(side=32))
        return _evaluate_paper_network(budget, seed, train, test, PAPER_TRAINING.epochs)
    train, test = _split_corel(budget, seed, get_recipe("corel-qcnn").preprocessing)
    return _evaluate_tuned_network(budget, seed, train, test, method, with_color_shifts=True)


def _run_small_training_set_trial(budget: Budget, seed: int, case: tuple[str, int]) -> TrialResult:
    method, images_per_class = case
    train, test = _split_corel(budget, seed, get_recipe("corel-qcnn").preprocessing)
    sample = train[sample_per_class(train.labels, images_per_class, seed)]
    return _evaluate_tuned_network(budget, seed, sample, test, method)


def _run_cifar_trial(budget: Budget, seed: int, method: str) -> TrialResult:
    train = load_examples(budget, public.load_cifar10, test=False)
    test = load_examples(budget, public.load_cifar10, test=True)
    if method == _PAPER_METHOD:
        result = _evaluate_paper_network(budget, seed, train, test, _CIFAR_EPOCHS)
    else:
        training = replace(UNCROPPED_TRAINING, epochs=_CIFAR_EPOCHS)
        result = _evaluate_tuned_network(budget, seed, train, test, method, training)
    return result | {"images": len(train)}


def _add_accuracy_table(page: ResultsPage, results: ResultsByCase) -> None:
    rows = [[method, f"{repeats[0]['parameters']:,}", format_metric(repeats)] for method, repeats in results.items()]
    page.add_table(["Network", "Parameters", "Accuracy, %"], rows)


def reproduce(runner: TrialRunner) -> None:
    """Run the experiments with `runner`, and write qcnn.md."""
    page = ResultsPage(runner, "qcnn", "Quaternion CNN")
    all_methods = [*_TUNED_CONFIGS, _PAPER_METHOD]
    results = runner.run_experiment("corel", _run_corel_trial, all_methods, repeat_count=5)
    description = "Random splits, 70 photos a class to train and 30 to test. The paper's network gets them at 32 x 32."
    page.add_section("Corel", description, results)
    _add_accuracy_table(page, results)
    description = (
        "The same networks' accuracy, in per cent, when only the test photos change. Darker multiplies each value by "
        "0.6, and brighter raises it to that power. Warm light multiplies red by 1.15 and blue by 0.8, and cool light "
        "the reverse. Hue is turned by 30 degrees."
    )
    page.add_section("Shifts of colour and light", description, results)
    rows = [[method, *(format_metric(results[method], shift) for shift in _COLOR_SHIFTS)] for method in _TUNED_CONFIGS]
    page.add_table(["Network", *_COLOR_SHIFTS], rows)

    cases = itertools.product(_TUNED_CONFIGS, _IMAGES_PER_CLASS)
    results = runner.run_experiment("few", _run_small_training_set_trial, cases, repeat_count=5)
    page.add_section("Small training sets", "Accuracy in per cent, on the same test photos.", results)
    rows = [
        [method, *(format_metric(results[method, count]) for count in _IMAGES_PER_CLASS)] for method in _TUNED_CONFIGS
    ]
    page.add_table(["Network", *(f"{count} a class" for count in _IMAGES_PER_CLASS)], rows)

    results = runner.run_experiment("cifar", _run_cifar_trial, all_methods, repeat_count=2)
    description = (
        f"{results[_PAPER_METHOD][0]['images']:,} training images and {runner.budget.scale_count(_CIFAR_EPOCHS)} "
        "epochs, on whole pictures and without CutMix. Nothing was tuned for it."
    )
    page.add_section("CIFAR-10", description, results)
    _add_accuracy_table(page, results)
    page.write_file()
