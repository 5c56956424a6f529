"""Reports the accuracy of face identification and clustering on LFW: `python -m benchmarks.faces PACK...`."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import typer

from app.people.pack_evaluation import PackEvaluation
from app.runtime.face_pack import FacePack
from app.runtime.process import configure_process
from app.settings import Settings
from benchmarks.face_evaluation import (
    BOTH_SPLITS,
    DEGRADATION_VARIANT_COUNT,
    DEGRADED_IMPOSTOR_COUNT,
    DEGRADED_MEMBER_COUNT,
    DRAW_COUNT,
    TEST_SPLIT,
    FaceEvaluator,
)
from benchmarks.results import ResultsPage, format_percentages
from benchmarks.servers import create_home
from tests.support.face_degradations import DEGRADATIONS
from tests.support.library import ignore_progress

_SPLITS = {"Second half": TEST_SPLIT, "All": BOTH_SPLITS}
_STUDIO_DRAW_COUNT = 100
_GALLERY_SHAPES = [(10, 1), (20, 1), (50, 1), (100, 1), (200, 1), (400, 1), (10, 5), (20, 5), (50, 5)]
"""Pairs of the number of people and the number of photos of each."""


def _measure_studio_portraits(pack: FacePack) -> Iterator[list[str]]:
    for title in ("ORL", "Yale"):
        evaluation = PackEvaluation.from_directory(pack, Settings().datasets / title.lower(), ignore_progress)
        for photo_count in (1, 5):
            with create_home() as home:
                rates = evaluation.measure_identification(photo_count, _STUDIO_DRAW_COUNT, home)
            assert rates
            yield [f"`{pack.manifest.name}`", f"{title}, {photo_count}", *format_percentages(rates, 2)]


def main(packs: list[Path], cache: Path | None = None) -> None:
    """PACKS are the directories of face packs. --cache keeps the embeddings; empty it when their code changes."""
    configure_process()
    page = ResultsPage("faces", "Naming and grouping faces", "python -m benchmarks.faces PACK...")
    evaluators = [FaceEvaluator(directory, cache) for directory in packs]

    def measure_rows(
        method: Callable[..., Sequence[float]], cases: Mapping[str, Sequence[object]]
    ) -> Iterator[list[str]]:
        """Yield a row for each pack and case. `cases` maps a title to the arguments of the evaluator's `method`."""
        for evaluator, (title, arguments) in itertools.product(evaluators, cases.items()):
            yield [f"`{evaluator.pack.manifest.name}`", title, *format_percentages(method(evaluator, *arguments), 2)]

    page.add_text(
        "Default settings, on 100 people of LFW with ten photos each and 500 strangers with one. The rules were set on "
        "every second person and stranger. The others are the second half, and figures are for them unless marked. "
        "Two rules were made stricter after a first run on that half, which named up to 0.9% of strangers: the "
        "threshold for identifying, and calibration (twice). So those rates may be a little better here than on new "
        "people. "
        "Each pack's own two thresholds were set on all of them. Neither pack is SFace, which users get.",
        "## Naming",
        "Each person's first photos are enrolled, and their last five are asked about. A photo that is refused is not "
        "replaced. All is 100 people and 500 strangers.",
    )
    cases = {f"{title}, {count}": (split, count) for title, split in _SPLITS.items() for count in (1, 5)}
    header = ["Pack", "People, photos enrolled", "Named rightly", "Named wrongly", "Strangers named"]
    page.add_table(header, measure_rows(FaceEvaluator.measure_identification, cases))

    page.add_text(
        "## Strangers named, as the gallery grows",
        f"{DRAW_COUNT} random galleries of each size. One-photo galleries are asked about 500 photos, and five-photo "
        "ones about 250. The gallery of 400 draws its members from both halves.",
    )
    shapes = {f"{size}, {count}": (size, count) for size, count in _GALLERY_SHAPES}
    header = ["Pack", "People, photos each", "Mean", "Worst gallery"]
    page.add_table(header, measure_rows(FaceEvaluator.measure_false_accepts, shapes))
    page.add_text(
        f"In {DRAW_COUNT} galleries of 20 people with five photos, asked about the 550 photos of everyone else. "
        "Calibration is to 0.5%, on the 750 photos of the other half."
    )
    header = ["Pack", "Gallery", "Strangers named", "Most as one person", "Calibrated: named", "Most as one person"]
    page.add_table(header, measure_rows(FaceEvaluator.measure_calibration, {"20, 5": ()}))

    page.add_text(
        "## Studio portraits",
        f"What `fivesight people evaluate DIRECTORY --draws {_STUDIO_DRAW_COUNT}` reports: in each draw, half of the "
        "people are enrolled from random photos, and the others are strangers. ORL has 40 people and Yale 15, so one "
        "pair of similar people decides much of a rate. The rule for galleries of similar people was devised after a "
        "look at these sets' similarities, and its constants were chosen on LFW's first half and UMIST.",
    )
    header = ["Pack", "Set, photos enrolled", "Named rightly", "Named wrongly", "Strangers named", "Worst gallery"]
    page.add_table(header, (row for evaluator in evaluators for row in _measure_studio_portraits(evaluator.pack)))

    page.add_text(
        "## Poor faces",
        "Masks, sunglasses and darkness are drawn on the photos by `tests/support/face_degradations.py`. For each of "
        f"{DEGRADATION_VARIANT_COUNT} random kinds (colour, shape, pattern or light), {DEGRADED_MEMBER_COUNT} people "
        f"are enrolled in it, and {DEGRADED_IMPOSTOR_COUNT} strangers ask in the very same one. Refused includes "
        "photos with no face found.",
    )
    header = ["Pack", "State", "Refused", "Strangers named", "With `force`", "Its worst kind"]
    rows = measure_rows(FaceEvaluator.measure_degraded_faces, {name: (name,) for name in DEGRADATIONS})
    page.add_table([*header, "Strangers' pairs verified"], rows)

    page.add_text(
        "## Enrolling ordinary photos", "The last two columns are for a second photo under a name that has one."
    )
    header = ["Pack", "Photos", "Refused for quality", "Asked which face", "Stranger accepted", "Same person refused"]
    page.add_table(header, measure_rows(FaceEvaluator.measure_enrolment_checks, {"750": ()}))

    page.add_text(
        "## Grouping",
        "With nobody enrolled. Every face is grouped; the pairs that count are of the faces that LFW labels.",
    )
    cases = {f"{title}, at once": (split, 1500) for title, split in _SPLITS.items()}
    rows = measure_rows(FaceEvaluator.measure_clustering, cases | {"All, ten at a time": (BOTH_SPLITS, 10)})
    page.add_table(["Pack", "Photos", "Pairwise precision", "Recall"], rows)
    page.write()


if __name__ == "__main__":
    typer.run(main)
