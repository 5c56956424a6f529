"""Formats a script's figures as Markdown, and writes its page under docs/results."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime
from loky import cpu_count

RESULTS_DIRECTORY = Path(__file__).parents[1] / "docs" / "results"


def format_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table of `header` and `rows`."""
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows))


def format_percentages(fractions: Iterable[float], decimals: int = 1) -> list[str]:
    """Return `fractions` as percentages with `decimals` decimal places."""
    return [f"{fraction:.{decimals}%}" for fraction in fractions]


def format_counts(counts: Mapping[Any, int]) -> str:
    """Return `counts` as text such as "1,200 x 200, 3 x 503"."""
    return ", ".join(f"{count:,} x {outcome}" for outcome, count in sorted(counts.items(), key=str))


class ResultsPage:
    """The page docs/results/`name`.md. It starts with `title`, the `command` that wrote it, and the machine."""

    def __init__(self, name: str, title: str, command: str = "") -> None:
        self._path = RESULTS_DIRECTORY / f"{name}.md"
        self._blocks = [f"# {title}"]
        cpu_info = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next((line.split(":")[1].strip() for line in cpu_info if "model name" in line), platform.machine())
        # The VNNI instructions determine whether int8 models are faster than float32 ones.
        processor += " that has VNNI" if any("vnni" in line for line in cpu_info) else " without VNNI"
        self.add_text(
            f"Written by `{command or f'python -m benchmarks.{name}'}` on {cpu_count()} cores of an {processor}, with "
            f"Python {platform.python_version()} and onnxruntime {onnxruntime.__version__}."
        )

    def add_text(self, *blocks: str) -> None:
        """Append the Markdown `blocks`, and print them to show progress."""
        self._blocks += blocks
        print("\n\n".join(blocks), end="\n\n", flush=True)

    def add_table(self, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
        """Append and print a table of `header` and `rows`."""
        self.add_text(format_table(header, rows))

    def write(self) -> None:
        """Replace the page's file."""
        self._path.write_text("\n\n".join(self._blocks) + "\n", encoding="utf-8")
