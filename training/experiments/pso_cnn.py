"""Tang et al.'s experiments on MNIST and on gray CIFAR-10, without the service's pre-processing."""

import functools
import time
from dataclasses import replace

import torch
from torch import nn

from training.data import public
from training.experiments import pso_baselines as baselines
from training.experiments.results_page import ResultsPage, average_metric, format_metric
from training.experiments.trials import Budget, ResultsByCase, TrialResult, TrialRunner, compute_accuracy, load_examples
from training.methods.backprop import TrainingConfig, backpropagate
from training.methods.contract import Examples, Run, to_float_nchw
from training.methods.pso_cnn import PAPER, TUNED, SwarmCNN, SwarmCNNConfig, initialize_with_swarms
from training.methods.swarm import Swarm

_TEST_BATCH_SIZE = 250
_QUICK_SWARM_SAMPLE_SIZE = 20

_CNN_WITH_F5 = replace(PAPER, weight_swarm=None, wiring_swarm=None)
_PLAIN_CNN = replace(_CNN_WITH_F5, hidden_units=0)
_MNIST_CONFIGS = {
    "CNN, sigmoid": replace(_PLAIN_CNN, activation=nn.Sigmoid),
    "CNN, ReLU": replace(_PLAIN_CNN, activation=nn.ReLU),
    "CNN, ELU": _PLAIN_CNN,
    "Random links": _PLAIN_CNN,
    "Hand-chosen links": _PLAIN_CNN,
    "Swarm-chosen links": replace(_PLAIN_CNN, wiring_swarm=Swarm()),
    "CNN with F5": _CNN_WITH_F5,
    "CNN with F5 and PSO": replace(PAPER, wiring_swarm=None),
    "CNN with F5 and both swarms": PAPER,
    "Tuned, no swarm": replace(TUNED, weight_swarm=None, wiring_swarm=None),
    "Tuned, both swarms": TUNED,
}
_MASK_FACTORIES = {"Random links": baselines.build_random_mask, "Hand-chosen links": baselines.build_lenet_mask}
_MLP_FACTORIES = {
    "Plain network": lambda train, seed: baselines.build_mlp(train, 200),
    "DBN": baselines.build_deep_belief_network,
}
_MLP_TRAINING = replace(PAPER.training, learning_rate=2.0)
# Each section's title, and the methods in its table.
_MNIST_SECTIONS = {
    "activations": ("Activations", ["CNN, sigmoid", "CNN, ReLU", "CNN, ELU"]),
    "links": ("Links from S2 to C3", ["Random links", "Hand-chosen links", "CNN, ELU", "Swarm-chosen links"]),
    "methods": (
        "Training methods",
        [*_MLP_FACTORIES, "CNN, ELU", "CNN with F5", "CNN with F5 and PSO", "CNN with F5 and both swarms"],
    ),
    "tuned": ("The tuned configuration", ["Tuned, no swarm", "Tuned, both swarms"]),
}

# With the sigmoid output and its learning rate, the baselines diverge after about 25 epochs.
_CIFAR_TRAINING = replace(PAPER.training, epochs=20, learning_rate=0.1)
_CIFAR_CNN = replace(PAPER, channels=(8, 16), hidden_units=240, sigmoid_output=False, training=_CIFAR_TRAINING)
_CIFAR_BASELINE = replace(_CIFAR_CNN, activation=baselines.ReluSoftplus, weight_swarm=None, wiring_swarm=None)
_CIFAR_CONFIGS = {
    "ReLU-softplus, max pooling": replace(_CIFAR_BASELINE, pooling=lambda: nn.MaxPool2d(2)),
    "ReLU-softplus, stochastic pooling": replace(
        _CIFAR_BASELINE, pooling=lambda: baselines.ProbabilityPool(stochastic=True)
    ),
    "ReLU-softplus, probability-weighted pooling": replace(
        _CIFAR_BASELINE, pooling=lambda: baselines.ProbabilityPool(stochastic=False)
    ),
    "ELU and both swarms": _CIFAR_CNN,
}


def _train_and_evaluate(
    network: nn.Module, config: TrainingConfig, run: Run, train: Examples, test: Examples, start_time: float
) -> TrialResult:
    """Train `network`, and record its test error before back-propagation and after each epoch.

    Times are CPU seconds since `start_time`, without the evaluations. The errors do not affect the training.
    """
    errors: list[float] = []
    times: list[float] = []
    evaluation_seconds = 0.0
    test_batches = to_float_nchw(torch.tensor(test.inputs, device=run.device)).split(_TEST_BATCH_SIZE)

    @torch.no_grad()
    def record_test_error() -> None:
        nonlocal evaluation_seconds
        evaluation_start = time.process_time()
        times.append(evaluation_start - start_time - evaluation_seconds)
        scores = torch.cat([network(batch) for batch in test_batches])
        errors.append(100 - compute_accuracy(scores.argmax(1).cpu().numpy(), test.labels))
        evaluation_seconds += time.process_time() - evaluation_start

    network.to(run.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    record_test_error()
    backpropagate(network, train, config, run, on_epoch_end=record_test_error)
    return {
        "start": errors[0],
        "error": errors[-1],
        "errors": errors[1:],
        "seconds": times[-1],
        "times": times[1:],
        "links": 100 * float(network.mask.mean()) if isinstance(network, SwarmCNN) else None,
    }


def _initialize_cnn(budget: Budget, train: Examples, run: Run, config: SwarmCNNConfig) -> SwarmCNN:
    if budget.quick:
        config = replace(config, swarm_sample_size=_QUICK_SWARM_SAMPLE_SIZE)
    return initialize_with_swarms(train, run, config)


def _run_mnist_trial(budget: Budget, seed: int, method: str) -> TrialResult:
    train = load_examples(budget, public.load_mnist, test=False)
    test = load_examples(budget, public.load_mnist, test=True)
    run = Run(seed)
    start_time = time.process_time()
    if method in _MLP_FACTORIES:
        mlp = _MLP_FACTORIES[method](train, seed)
        return _train_and_evaluate(mlp, budget.scale_config(_MLP_TRAINING), run, train, test, start_time)
    config = _MNIST_CONFIGS[method]
    cnn = _initialize_cnn(budget, train, run, config)
    if method in _MASK_FACTORIES:
        cnn.mask.copy_(_MASK_FACTORIES[method](*cnn.mask.shape))
    return _train_and_evaluate(cnn, budget.scale_config(config.training), run, train, test, start_time)


@functools.cache
def _load_whitened_cifar(budget: Budget) -> tuple[Examples, Examples]:
    train = load_examples(budget, public.load_cifar10, test=False)
    test = load_examples(budget, public.load_cifar10, test=True)
    return baselines.whiten_examples(train, test)


def _run_cifar_trial(budget: Budget, seed: int, method: str) -> TrialResult:
    train, test = _load_whitened_cifar(budget)
    run = Run(seed)
    start_time = time.process_time()
    cnn = _initialize_cnn(budget, train, run, _CIFAR_CONFIGS[method])
    result = _train_and_evaluate(cnn, budget.scale_config(_CIFAR_TRAINING), run, train, test, start_time)
    return result | {"images": len(train)}


def _add_error_table(page: ResultsPage, results: ResultsByCase) -> None:
    rows = [
        [
            method,
            format_metric(repeats, "error", decimals=2),
            format_metric(repeats, "start"),
            format_metric(repeats, "links", decimals=0) if repeats[0]["links"] else "",
            format_metric(repeats, "seconds", decimals=0),
        ]
        for method, repeats in results.items()
    ]
    page.add_table(["Network", "Error, %", "Error before back-propagation, %", "Links kept, %", "Seconds"], rows)


def reproduce(runner: TrialRunner) -> None:
    """Run the experiments with `runner`, and write pso-cnn.md."""
    page = ResultsPage(runner, "pso-cnn", "Swarm-optimised CNN")
    all_methods = [*reversed(_MNIST_CONFIGS), *_MLP_FACTORIES]
    mnist_results = runner.run_experiment("mnist", _run_mnist_trial, all_methods, repeat_count=3)
    for section, (title, methods) in _MNIST_SECTIONS.items():
        results = {method: mnist_results[method] for method in methods}
        errors = {method: average_metric(results[method], "errors") for method in methods}
        epochs = range(1, len(errors[methods[0]]) + 1)
        page.add_section(title, f"MNIST's test error after {len(epochs)} epochs. The paper has ten repeats.", results)
        _add_error_table(page, results)
        if section in ("activations", "methods"):
            epoch_curves = {method: (epochs, errors[method]) for method in methods}
            page.add_plot(section, "Epoch", "Test error, %", epoch_curves, log_y=True)
        if section == "methods":
            time_curves = {method: (average_metric(results[method], "times"), errors[method]) for method in methods}
            page.add_plot("time", "Seconds, with the swarms", "Test error, %", time_curves, log_y=True)

    results = runner.run_experiment("cifar", _run_cifar_trial, _CIFAR_CONFIGS, repeat_count=2)
    first_result = results["ELU and both swarms"][0]
    description = (
        f"8C-8S-16C-16S-240F on {first_result['images']:,} training images for {len(first_result['errors'])} epochs, "
        "to save time; the paper has 50,000 and 50."
    )
    page.add_section("Grey, whitened CIFAR-10", description, results)
    _add_error_table(page, results)
    page.write_file()
