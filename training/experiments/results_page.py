"""Writes a paper's results as a Markdown page with tables and plots."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from training.experiments.trials import ResultsByCase, TrialResult, TrialRunner

_RESULTS_HEADING = "\n## Results\n\n"
_MAX_MARKER_COUNT = 14  # a curve with more points is drawn without markers


def average_metric(results: Sequence[TrialResult], metric: str = "accuracy") -> np.ndarray:
    """Return the mean of `metric`, a number or a list of numbers, over the repeats in `results`."""
    return np.asarray(np.mean([result[metric] for result in results], axis=0))


def format_metric(results: Sequence[TrialResult], metric: str = "accuracy", decimals: int = 1) -> str:
    """Return "mean ± standard deviation" of `metric` over `results`, or only the value for a single repeat."""
    values = [result[metric] for result in results]
    mean = f"{np.mean(values):.{decimals}f}"
    return f"{mean} ± {np.std(values, ddof=1):.{decimals}f}" if len(values) > 1 else mean


class ResultsPage:
    """Collects Markdown blocks for `<paper>.md` in the output directory of `runner`."""

    def __init__(self, runner: TrialRunner, paper: str, title: str) -> None:
        self._output_directory = runner.output_directory
        self._paper = paper
        self._title = title
        command = f"fivesight-train reproduce {paper}"
        if runner.budget.quick:
            command += " --quick"
        if runner.budget.epochs != 1:
            command += f" --epochs {runner.budget.epochs:g}"
        hardware = "Times are CPU seconds on one thread."
        if torch.cuda.is_available():
            hardware = f"Networks were trained on an {torch.cuda.get_device_name()}."
        self._blocks = [
            f"Written by `{command}`. Figures are the mean ± the standard deviation over repeats. {hardware}"
        ]
        if runner.budget.quick:
            self.add_paragraph("**A quick run only shows that the experiments work. Its figures mean nothing.**")

    def add_section(self, title: str, description: str, results: ResultsByCase) -> None:
        """Add a heading, and `description` followed by the number of repeats in `results`."""
        repeat_count = len(next(iter(results.values())))
        self._blocks += [f"### {title}", f"{description} Repeats: {repeat_count}."]

    def add_paragraph(self, text: str) -> None:
        self._blocks.append(text)

    def add_table(self, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
        all_rows = [header, ["---"] * len(header), *rows]
        self._blocks.append("\n".join("| " + " | ".join(map(str, row)) + " |" for row in all_rows))

    def add_plot(
        self,
        name: str,
        x_label: str,
        y_label: str,
        curves: Mapping[str, tuple[Iterable[float], Iterable[float]]],
        *,
        log_y: bool = False,
    ) -> None:
        """Save `<paper>-<name>.png` and embed it. `curves` maps each legend label to its (x values, y values)."""
        figure = Figure(figsize=(6.8, 3.6), layout="constrained")
        axes = figure.subplots()
        for label, (x_values, y_values) in curves.items():
            xs = list(x_values)
            axes.plot(xs, list(y_values), marker="o" if len(xs) <= _MAX_MARKER_COUNT else "", markersize=4, label=label)
        axes.set(xlabel=x_label, ylabel=y_label, yscale="log" if log_y else "linear")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if log_y:
            axes.yaxis.set(
                major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter()
            )
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        figure.legend(loc="outside right upper", frameon=False, fontsize=9)
        file_name = f"{self._paper}-{name}.png"
        figure.savefig(self._output_directory / file_name, dpi=100)
        self._blocks.append(f"![{y_label} against {x_label.lower()}]({file_name})")

    def write_file(self) -> None:
        """Write the page. If the file exists, its text above the "Results" heading is kept."""
        path = self._output_directory / f"{self._paper}.md"
        introduction = f"# {self._title}\n"
        if path.exists():
            introduction = path.read_text(encoding="utf-8").partition(_RESULTS_HEADING)[0]
        path.write_text(introduction + _RESULTS_HEADING + "\n\n".join(self._blocks) + "\n", encoding="utf-8")
