"""Sizes the calls of a classifier: concurrent small requests are merged, and a large batch is split into jobs."""

import asyncio
import math
from collections.abc import Sequence

from app.errors import FivesightError
from app.runtime.classifier import Classifier, Options
from app.runtime.gpu.batch_sizes import GPU_BATCH_SIZES
from app.runtime.prediction import Prediction
from app.runtime.sources import map_images
from app.server import metrics
from app.server.admission import QueueName, choose_queue
from app.server.batches import map_batch
from app.server.context import RequestContext
from app.vision.decode import Picture

type Job = dict[int, Picture]
"""Images by their index in the batch."""
type _BatchKey = tuple[asyncio.AbstractEventLoop, Classifier, Options]

_MAX_JOB_PIXELS = 1_000_000
_MAX_TINY_IMAGE_PIXELS = 12_000
_PREDICTION_BYTES = 500
_CANDIDATE_BYTES = 250
_BASE64_BYTES_PER_BYTE = 4 / 3

_pending_batches: dict[_BatchKey, dict[asyncio.Future[Prediction], Picture]] = {}


async def predict_on_loop(model: Classifier, image: Picture, options: Options) -> Prediction:
    """Classify `image` on the event loop, for an image so small that a thread switch would cost more than the work.

    Requests that are ready in the same loop iteration share one model call, so none waits for a batch to fill.
    """
    loop = asyncio.get_running_loop()
    batch = _pending_batches.setdefault((loop, model, options), {})
    if not batch:
        loop.call_soon(_run_pending_batch, loop, model, options)
    future: asyncio.Future[Prediction] = loop.create_future()
    batch[future] = image
    return await future


def _run_pending_batch(loop: asyncio.AbstractEventLoop, model: Classifier, options: Options) -> None:
    pending_batch = _pending_batches.pop((loop, model, options))
    batch = {future: image for future, image in pending_batch.items() if not future.done()}
    results: Sequence[Prediction | Exception]
    try:
        results = model.predict_batch([*batch.values()], options, metrics.record_stage)
    except Exception as error:
        results = [error] * len(batch)
    for future, result in zip(batch, results, strict=True):
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)


def reserve_predictions(context: RequestContext, model: Classifier, options: Options, image_count: int) -> None:
    """Reserve response memory for `image_count` predictions. A `seen` image counts as if it did not compress."""
    candidate_count = min(options.top_k, len(model.card.labels))
    prediction_size = _PREDICTION_BYTES + candidate_count * _CANDIDATE_BYTES
    if options.seen:
        prediction_size += round(math.prod(model.card.preprocessing.shape) * _BASE64_BYTES_PER_BYTE)
    context.reserve_response(image_count * prediction_size)


async def predict_batch(
    context: RequestContext, model: Classifier, files: Sequence[bytes], options: Options
) -> list[Prediction | FivesightError]:
    """Return the prediction or the error for each of the encoded images `files`, computed in short jobs."""
    reserve_predictions(context, model, options, len(files))
    max_pixels = context.service.settings.max_pixels
    opened = await context.run(lambda: list(map_images(lambda image: image, files, max_pixels=max_pixels)))
    images = {index: image for index, image in enumerate(opened) if isinstance(image, Picture)}
    outcomes: dict[int, Prediction | FivesightError] = {
        index: error for index, error in enumerate(opened) if isinstance(error, FivesightError)
    }

    async def predict_job(job: Job, queue: QueueName) -> None:
        if queue == "small":
            queue = choose_queue(max(image.peak_pixels for image in job.values()))
        results = await context.run(model.predict_batch, [*job.values()], options, metrics.record_stage, queue=queue)
        outcomes.update(zip(job, results, strict=True))

    is_on_gpu = model.device not in (None, "cpu")
    jobs = _split_into_jobs(images, GPU_BATCH_SIZES[-1] if is_on_gpu else model.max_images_per_job)
    # Tiny images are mostly Python's work, which a second thread would only slow down.
    are_tiny = all(image.cost <= min(model.max_inline_pixels, _MAX_TINY_IMAGE_PIXELS) for image in images.values())
    for job_error in filter(None, await map_batch(predict_job, jobs, parallel=not are_tiny)):
        raise job_error
    return [outcomes[index] for index in range(len(files))]


def _split_into_jobs(images: Job, max_image_count: int) -> list[Job]:
    jobs: list[Job] = []
    pixel_count = 0
    for index, image in images.items():
        if not jobs or pixel_count + image.cost > _MAX_JOB_PIXELS or len(jobs[-1]) == max_image_count:
            jobs.append({})
            pixel_count = 0
        jobs[-1][index] = image
        pixel_count += image.cost
    return jobs
