"""Huang and Cao's three experiments on ORL, UMIST, Yale and, if the user has a copy, FERET."""

import itertools
from dataclasses import replace

from torch import Tensor, nn

from training.data import public
from training.experiments.results_page import ResultsPage, average_metric, format_metric
from training.experiments.trials import (
    Budget,
    TrialResult,
    TrialRunner,
    evaluate_network,
    load_examples,
    split_examples,
)
from training.methods.backprop import backpropagate
from training.methods.contract import Examples, PixelInputAdapter, Run
from training.methods.matrix_network import PAPER, TUNED, MatrixNetworkConfig, Standardise, train_matrix_network
from training.recipes import get_recipe

# Each data set's loader and test fraction.
_DATASETS = {
    "ORL": (public.load_orl, 0.3),
    "UMIST": (public.load_umist, 0.35),
    "Yale": (public.load_yale, 4 / 11),
    "FERET": (public.load_feret, 2 / 7),
}
_CONFIGS = {"paper": PAPER, "tuned": TUNED}
_ARCHITECTURES = ("Vector input", "Single layer (Dai)", "Multi-layer")
# Each swept parameter's title and values.
_SWEEPS = {"nodes": ("Nodes", (100, 200, 300, 400)), "bsizes": ("Hidden matrix side", (8, 12, 16, 20))}
_SWEEP_EPOCH_FRACTION = 1 / 3
_VECTOR_LEARNING_RATE = 0.2  # at the matrix networks' rate its units saturate, which would understate the baseline


class _VectorNetwork(nn.Module):
    """Eq. 1: the baseline with one hidden layer on the flattened image."""

    def __init__(self, pixel_count: int, class_count: int, config: MatrixNetworkConfig) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Flatten(), nn.Linear(pixel_count, config.nodes)]
        if config.normalised:
            layers = [Standardise(), *layers, nn.BatchNorm1d(config.nodes)]
        self.features = nn.Sequential(*layers, config.activation())
        self.head = nn.Linear(config.nodes, class_count)

    def forward(self, images: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.features(images))
        return outputs


def _train_vector_network(examples: Examples, run: Run, config: MatrixNetworkConfig) -> _VectorNetwork:
    network = _VectorNetwork(examples.inputs[0].size, len(examples.classes), config)
    backpropagate(network, examples, config.training, run)
    return network


def _train_and_evaluate(
    budget: Budget, seed: int, dataset: str, config: MatrixNetworkConfig, *, vector_input: bool = False
) -> TrialResult:
    loader, test_fraction = _DATASETS[dataset]
    examples = load_examples(budget, loader, get_recipe("orl-matrix-net").preprocessing)
    # The hyperparameters were tuned on the training part of Yale's split 0, so no other split of Yale is a valid test.
    split_seed = 0 if dataset == "Yale" else seed
    train, test = split_examples(examples, test_fraction, split_seed)
    train_network = _train_vector_network if vector_input else train_matrix_network
    network = train_network(train, Run(seed), replace(config, training=budget.scale_config(config.training)))
    return {"accuracy": evaluate_network(PixelInputAdapter(network), test.inputs, test.labels)}


def _run_comparison_trial(budget: Budget, seed: int, case: tuple[str, str, str]) -> TrialResult:
    dataset, config_name, architecture = case
    config = _CONFIGS[config_name]
    vector_input = architecture == "Vector input"
    if vector_input and config_name == "paper":
        config = replace(config, training=replace(config.training, learning_rate=_VECTOR_LEARNING_RATE))
    if architecture != "Multi-layer":
        config = replace(config, bsizes=())
    return _train_and_evaluate(budget, seed, dataset, config, vector_input=vector_input)


def _run_sweep_trial(budget: Budget, seed: int, case: tuple[str, str, int]) -> TrialResult:
    dataset, parameter, value = case
    config = replace(TUNED, nodes=value) if parameter == "nodes" else replace(TUNED, bsizes=(value,))
    return _train_and_evaluate(replace(budget, epochs=budget.epochs * _SWEEP_EPOCH_FRACTION), seed, dataset, config)


def reproduce(runner: TrialRunner) -> None:
    """Run the experiments with `runner`, and write matrix-net.md."""
    page = ResultsPage(runner, "matrix-net", "Matrix-input network")
    datasets = list(_DATASETS)
    try:
        public.load_feret()
    except public.MissingDatasetError:
        datasets.remove("FERET")
        page.add_paragraph("FERET was not run: its licence forbids passing it on. Put a copy in `feret/` to add it.")

    comparison_cases = itertools.product(datasets, _CONFIGS, _ARCHITECTURES)
    results = runner.run_experiment("compare", _run_comparison_trial, comparison_cases, repeat_count=5)
    description = (
        "Accuracy in per cent, on random splits in the paper's proportions, after repeated pictures are removed. "
        "Yale keeps one split, so its repeats differ only in their starting weights."
    )
    page.add_section("Three networks", description, results)
    rows = [
        [f"{architecture}, {config}", *(format_metric(results[dataset, config, architecture]) for dataset in datasets)]
        for config, architecture in itertools.product(_CONFIGS, _ARCHITECTURES)
    ]
    page.add_table(["Network", *datasets], rows)

    for parameter, (title, values) in _SWEEPS.items():
        sweep_cases = itertools.product(datasets, [parameter], values)
        results = runner.run_experiment("sweep", _run_sweep_trial, sweep_cases, repeat_count=3)
        description = (
            "The tuned multi-layer network, for a third of its epochs to save time. The paper has five repeats."
        )
        page.add_section(title, description, results)
        page.add_table(
            [title, *datasets],
            ([value, *(format_metric(results[dataset, parameter, value]) for dataset in datasets)] for value in values),
        )
        curves = {
            dataset: (values, [float(average_metric(results[dataset, parameter, value])) for value in values])
            for dataset in datasets
        }
        page.add_plot(parameter, title, "Accuracy, %", curves)
    page.write_file()
