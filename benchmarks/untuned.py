"""Measures few-shot models and enrolment on images that were not used for tuning. It needs FIVESIGHT_FACE_PACK."""

from pathlib import Path

import httpx
import numpy as np

from app.settings import Settings
from benchmarks.few_shot import sample_examples, upload_examples
from benchmarks.results import ResultsPage, format_percentages
from benchmarks.servers import create_home, serve
from tests.support.accuracy import evaluate_model
from tests.support.images import read_files
from training.data import public
from training.data.image_set import ImageSet

_EXAMPLES_PER_CLASS = 10
_DRAW_COUNT = 3


def _measure_few_shot_model(client: httpx.Client, seed: int) -> list[float]:
    """Teach a model with Corel photos drawn with `seed`, and return its four rates on photos from other sources."""
    corel = public.load_corel(test=False)
    classes = {
        name: [Path(str(source)) for source in corel.select(corel.labels == label).sources]
        for label, name in enumerate(corel.classes)
    }
    upload_examples(client, f"draw-{seed}", sample_examples(classes, _EXAMPLES_PER_CLASS, seed)[0])
    evaluation = evaluate_model(client, f"draw-{seed}", public.load_other_photos(test=True))
    metrics = evaluation.compute_metrics("")
    false_accept_rate = evaluation.has_label[~evaluation.is_in_distribution].mean()
    return [metrics.accuracy, metrics.labelled_rightly, metrics.labelled_wrongly, false_accept_rate]


def _measure_identification(client: httpx.Client, title: str, faces: ImageSet) -> list[object]:
    """Enrol the people of `faces` who have even labels, identify all other photos, and return a table row."""
    samples = list(enumerate(zip(read_files(faces), faces.labels.tolist(), strict=True)))
    enrolled_index_by_label: dict[int, int] = {}
    for index, (file, label) in samples:
        if label % 2 == 0 and label not in enrolled_index_by_label:
            response = client.post("/v1/people/enroll", params={"name": f"{title} {label}"}, content=file)
            if response.is_success:
                enrolled_index_by_label[label] = index
    outcomes = []
    for index, (file, label) in samples:
        if index not in enrolled_index_by_label.values():
            detections = client.post("/v1/people/identify", content=file).raise_for_status().json()["faces"]
            name = detections[0]["label"] if detections else None
            outcomes.append((label % 2 == 0, name == f"{title} {label}", name is not None))
    is_member, is_correct, is_named = np.array(outcomes).T
    rates = [is_correct[is_member].mean(), (is_named & ~is_correct)[is_member].mean(), is_named[~is_member].mean()]
    return [title, len(enrolled_index_by_label), is_member.sum(), (~is_member).sum(), *format_percentages(rates)]


def main() -> None:
    page = ResultsPage("untuned", "Teaching and enrolment on untuned pictures")
    with create_home(with_dinov2=True) as home, serve(home, face_pack=Settings().face_pack) as (_, client):
        page.add_text(
            "## Teaching",
            f"{_EXAMPLES_PER_CLASS} of Corel's photos a class are taught; the mean of {_DRAW_COUNT} draws. The model "
            "is asked about the reporting half of the photos from other sources: 44 of those classes "
            "(model-labelled), and 30 of other things. So examples and questions come from different cameras and "
            "collections.",
        )
        means = np.mean([_measure_few_shot_model(client, seed) for seed in range(_DRAW_COUNT)], axis=0)
        page.add_table(
            ["Embedder", "First candidate right", "Labelled rightly", "Labelled wrongly", "Foreign photos labelled"],
            [[f"`{client.get('/v1/models/draw-0').json()['embedder']}`", *format_percentages(means)]],
        )
        page.add_text(
            "## Enrolment",
            "Every second person is enrolled from their first photo that is accepted, and the "
            "others are strangers. These are grey studio portraits, with changes of light, glasses and expression. The "
            f"pack is `{client.get('/v1/collection').json()['face_pack']}`, not the one that users get.",
        )
        header = ["Set", "Enrolled", "Their photos", "Strangers' photos"]
        header += ["Named rightly", "Named wrongly", "Strangers named"]
        datasets = {"ORL": public.load_orl(), "Yale": public.load_yale()}
        page.add_table(header, (_measure_identification(client, title, faces) for title, faces in datasets.items()))
    page.write()


if __name__ == "__main__":
    main()
