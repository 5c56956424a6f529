"""The route that sends one image through several models."""

import time
from typing import Annotated, NotRequired, TypedDict

from fastapi import APIRouter, Query
from pydantic import Field

from app.classify.serving import predict_image
from app.errors import FivesightError
from app.runtime.classifier import Options
from app.runtime.prediction import Prediction
from app.server.access import LocalRoute
from app.server.context import Context
from app.server.openapi import IMAGE_ERRORS, one_picture_body, problems
from app.server.problems import Problem, build_problem
from app.server.uploads import OnePicture

router = APIRouter(prefix="/v1", route_class=LocalRoute)

_MAX_COMPARED_MODELS = 16


class ComparisonOptions(Options):
    model: Annotated[list[str], Field(min_length=1, max_length=_MAX_COMPARED_MODELS)]
    """A model's name. Repeat it for each."""


class ModelAnswer(TypedDict):
    model: str
    milliseconds: float
    prediction: NotRequired[Prediction]
    error: NotRequired[Problem]


class ModelAnswers(TypedDict):
    results: list[ModelAnswer]


@router.post("/models/compare", tags=["models"], responses=problems(*IMAGE_ERRORS), openapi_extra=one_picture_body())
async def compare_models(
    context: Context, image: OnePicture, options: Annotated[ComparisonOptions, Query()]
) -> ModelAnswers:
    """One image through several models, in the order named. A model that fails does so alone."""
    results = []
    model_options = Options(**options.model_dump(exclude={"model"}))
    for name in dict.fromkeys(options.model):
        start_time = time.perf_counter()
        result = ModelAnswer(model=name, milliseconds=0)
        try:
            result["prediction"] = await predict_image(
                context, await context.get_classifier(name), image, model_options
            )
        except FivesightError as error:
            result["error"] = build_problem(error)
        result["milliseconds"] = round(1e3 * (time.perf_counter() - start_time), 1)
        results.append(result)
    return {"results": results}
