"""What every route does around a prediction: scheduling it, counting it, and fitting it to the request's key."""

from app import errors
from app.classify.batching import predict_on_loop
from app.runtime.classifier import Classifier, Options
from app.runtime.prediction import Prediction
from app.server import metrics
from app.server.access import is_admin
from app.server.context import RequestContext
from app.settings import IMAGENET_MODEL_NAME, ZERO_SHOT_MODEL_NAME, Task
from app.vision.abstention import Reason
from app.vision.decode import Picture

MODEL_ERRORS = (
    errors.ForbiddenError,
    errors.UnknownModelError,
    errors.WrongTaskError,
    errors.ModelLoadError,
    errors.DatabaseUnavailableError,
)
LABEL_ERRORS = (errors.ModelDownloadingError, errors.ModelNotInstalledError)

_OWN_LABELS_HINT = (
    "Give your own labels with ?labels=A&labels=B, or teach your own classes with POST /v1/models/{name}/examples."
)
_COREL_HINT = (
    f"This model knows only Corel's ten classes. ?model={IMAGENET_MODEL_NAME} knows 1,000 everyday objects. "
    + _OWN_LABELS_HINT
)
_HINTS: dict[tuple[Task, Reason | None], str] = {
    ("digits", "multiple_digits"): "To read a number of several digits, use POST /v1/digits/read.",
    ("faces", "unfamiliar"): "This model knows only the people that it was trained on. To recognise your own, "
    "enrol them with POST /v1/people/enroll and ask POST /v1/people/identify.",
}


async def predict_image(context: RequestContext, model: Classifier, image: Picture, options: Options) -> Prediction:
    """Classify `image` on the event loop if it is small enough for `model`, or else in a queue's thread."""
    if image.cost <= model.max_inline_pixels:
        prediction = await predict_on_loop(model, image, options)
    else:
        prediction = await context.run(model.predict, image, options, metrics.record_stage)
    return finish_prediction(context, model, prediction)


def finish_prediction(context: RequestContext, model: Classifier, prediction: Prediction) -> Prediction:
    """Return `prediction`, redacted for the request's key and with its hint and example URLs. Count it in metrics."""
    if model.visibility.has_personal_labels and not is_admin(context.grant, managing=True):
        # A key that may only identify must not be able to list the people whom the model knows.
        if prediction["label"] and prediction["confidence"] < model.card.threshold:
            prediction["label"] = None
            prediction["reason"] = "ambiguous"
        prediction["candidates"] = prediction["candidates"][: 1 if prediction["label"] else 0]
    metrics.count_predictions([{**prediction, "model": model.metrics_label}])
    if hint := _get_hint(model, prediction["reason"]):
        prediction["hint"] = hint
    if model.examples and prediction["label"] and is_admin(context.grant, managing=True):
        indices = (index for index, path in enumerate(model.examples) if path.parent.name == prediction["label"])
        prediction["examples"] = [f"/v1/models/{model.name}/examples/{index}" for index in indices]
    return prediction


def _get_hint(model: Classifier, reason: Reason | None) -> str | None:
    """Return what else the caller can try after `model` abstained for `reason`."""
    if model.origin == "shipped" and model.card.task == "photos" and reason in ("unfamiliar", "ambiguous"):
        if model.name == IMAGENET_MODEL_NAME:
            return _OWN_LABELS_HINT
        if model.name != ZERO_SHOT_MODEL_NAME:
            return _COREL_HINT
    return _HINTS.get((model.card.task, reason))
