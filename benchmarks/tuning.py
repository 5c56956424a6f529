"""Trains a photo recipe with several values of one hyperparameter, and scores each model without test images.

python -m benchmarks.tuning corel-mobilenet side 160 224
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import typer

from app.cli.terminal import print_table
from benchmarks.results import format_percentages
from training.build import ModelBuilder
from training.data import public
from training.data.image_set import split_holdout
from training.methods.contract import Run
from training.recipes import DatasetSpec, Recipe, get_recipe

_VALIDATION_FRACTION = 0.2
_SETTERS: dict[str, Callable[[Recipe, float], Recipe]] = {
    "side": lambda recipe, value: replace(
        recipe, preprocessing=recipe.preprocessing.model_copy(update={"side": int(value)})
    ),
    "foreign-share": lambda recipe, value: replace(recipe, labelled_negative_fraction=value),
    "first-look": lambda recipe, value: replace(
        recipe, first_stage=recipe.first_stage and replace(recipe.first_stage, confidence=value)
    ),
}


def _use_validation_split(data: DatasetSpec) -> DatasetSpec:
    """Return `data` with `_VALIDATION_FRACTION` of its training images held out in place of its test split."""
    images = data.train()
    train_images, validation_images = map(images.select, split_holdout(images.labels, _VALIDATION_FRACTION, 0))
    return replace(data, train=lambda: train_images, test=lambda: validation_images)


def _train_and_score(recipe: Recipe, output_directory: Path) -> list[str]:
    """Train `recipe` into `output_directory`, and return its table cells."""
    recipe = replace(recipe, data=_use_validation_split(recipe.data))
    build = ModelBuilder(recipe, "photos", output_directory, Run(), with_examples=False)
    corel_metrics = build.build_from_public_data().metrics
    assert corel_metrics
    evaluation = build.evaluate(output_directory, public.load_other_photos(test=False))
    false_accept_rate = evaluation.has_label[~evaluation.is_in_distribution].mean()
    return format_percentages(
        [corel_metrics.labelled_rightly, evaluation.compute_metrics("").labelled_rightly, false_accept_rate]
    )


def main(recipe: str, setting: str, values: list[float]) -> None:
    """SETTING is side, foreign-share or first-look."""
    recipes = [_SETTERS[setting](get_recipe(recipe), value) for value in values]
    with tempfile.TemporaryDirectory() as directory:
        rows = [
            [f"{value:g}", *_train_and_score(recipes[index], Path(directory, f"try-{index}"))]
            for index, value in enumerate(values)
        ]
    print_table([setting, "Corel labelled rightly", "Other photos labelled rightly", "Foreign labelled"], rows)


if __name__ == "__main__":
    typer.run(main)
