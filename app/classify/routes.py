"""The routes that classify one image: one for each task, and one for any model."""

from fastapi import APIRouter

from app.classify.selection import (
    ModelQuery,
    PhotoQuery,
    TaskOptions,
    TaskQuery,
    select_classifier,
    select_task_classifier,
)
from app.classify.serving import LABEL_ERRORS, MODEL_ERRORS, predict_image
from app.runtime.classifier import Classifier, Options
from app.runtime.prediction import Prediction
from app.server.access import LocalRoute
from app.server.context import Context, RequestContext
from app.server.openapi import IMAGE_ERRORS, one_picture_body, problems
from app.server.uploads import read_uploaded_image
from app.settings import Task

router = APIRouter(prefix="/v1", route_class=LocalRoute)

_PREDICT_ERRORS = problems(*IMAGE_ERRORS, *MODEL_ERRORS)
_LABEL_ERRORS = problems(*IMAGE_ERRORS, *MODEL_ERRORS, *LABEL_ERRORS)


@router.post("/digits/recognize", tags=["recognition"], responses=_PREDICT_ERRORS, openapi_extra=one_picture_body())
async def recognize_digit(context: Context, options: TaskQuery) -> Prediction:
    """One handwritten digit, in any ink, on any paper or a transparent canvas."""
    return await _predict_task(context, "digits", options)


@router.post("/photos/classify", tags=["recognition"], responses=_LABEL_ERRORS, openapi_extra=one_picture_body())
async def classify_photo(context: Context, options: PhotoQuery) -> Prediction:
    """The category of a photo, among a model's classes or among the `labels` that you give."""
    return await _predict_task(context, "photos", options)


@router.post("/faces/identify", tags=["recognition"], responses=_PREDICT_ERRORS, openapi_extra=one_picture_body())
async def identify_face(context: Context, options: TaskQuery) -> Prediction:
    """An image of one face, among the people that a classifier was trained on. For your own, see `/v1/people`."""
    return await _predict_task(context, "faces", options)


@router.post("/models/{name}/predict", tags=["models"], responses=_LABEL_ERRORS, openapi_extra=one_picture_body())
async def predict(context: Context, name: str, options: ModelQuery) -> Prediction:
    """Classify one image with the model `name`."""
    return await _predict(context, await select_classifier(context, name, options.labels), options)


async def _predict_task(context: RequestContext, task: Task, options: TaskOptions) -> Prediction:
    return await _predict(context, await select_task_classifier(context, task, options), options)


async def _predict(context: RequestContext, model: Classifier, options: Options) -> Prediction:
    image = await read_uploaded_image(context.request)  # read last, so that an invalid model or option costs no upload
    return await predict_image(context, model, image, options)
