"""The recipe of each bundled classifier. `fit` runs one on its own data, and `folder` runs its method on a user's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torch import nn

from app.errors import InvalidOptionError
from app.settings import Task
from app.vision.preprocessors import Digit, Face, Photo, Preprocessor, Scan, SiftAndColour
from training.data import negatives, public
from training.data.handwriting import synthesize_digit_data
from training.data.image_set import ImageSet
from training.data.scans import render_digit_scans
from training.methods import (
    corel_head,
    dbm_svm,
    digit_cnn,
    elastic_rbf,
    matrix_network,
    mobilenet,
    pso_cnn,
    quaternion_cnn,
)
from training.methods.contract import Fit


@dataclass(frozen=True)
class DatasetSpec:
    """A public data set: the loaders of its splits, and its description for model cards."""

    task: Task
    name: str
    terms: str
    """The license terms."""
    train: Callable[[], ImageSet]
    test: Callable[[], ImageSet]
    test_name: str
    validation_portraits: Callable[[], ImageSet] | None = None
    """Portraits of people who are not in `train`. The rejection logit is calibrated so that few get a label."""


MNIST = DatasetSpec(
    "digits",
    "MNIST (LeCun, Cortes and Burges), USPS, two sets of continental pen digits, and synthetic pen strokes",
    "MNIST is usually given as CC BY-SA 3.0, and the pen digits as CC0. USPS states no terms.",
    public.load_mnist_with_pen_digits,
    partial(public.load_mnist, test=True),
    "MNIST's test set",
)
COREL = DatasetSpec(
    "photos",
    "Corel-1000 (Wang, Li and Wiederhold)",
    "The photos are Corel's, offered for research comparison with no open licence.",
    partial(public.load_corel, test=False),
    partial(public.load_corel, test=True),
    "Corel files whose number ends in 7, 8 or 9",
)
COREL_WITH_NEGATIVES = replace(
    COREL,
    name=f"{COREL.name}; as negatives, photos from LFW (Huang, Ramesh, Berg and Learned-Miller), ImageNet (Deng and "
    "others) and Caltech-101 (Fei-Fei, Fergus and Perona)",
    terms=f"{COREL.terms} LFW and ImageNet are published for research. Caltech-101's terms were not checked.",
    train=negatives.load_corel_with_negatives,
    validation_portraits=negatives.load_validation_portraits,
)
ORL = DatasetSpec(
    "faces",
    "ORL faces (AT&T Laboratories Cambridge)",
    "Free to use, with credit to the laboratory.",
    partial(public.load_orl, test=False),
    partial(public.load_orl, test=True),
    "ORL pictures 3, 6 and 9 of each person",
)
REJECT_RATES: dict[Task, float] = {"digits": 0.003, "photos": 0.01, "faces": 0.06}
"""The fraction of in-distribution images on which a model may abstain. It is highest where an error costs most."""


@dataclass(frozen=True)
class FirstStage:
    """The cheaper model of a cascade. Its prediction is final if a label reaches `confidence`, or "none of these"
    reaches `rejection_confidence`."""

    fit: Fit
    confidence: float
    rejection_confidence: float | None = None
    backbone: Callable[[], nn.Module] | None = None
    preprocessing: Scan | None = None
    """None shares the input of the main graph."""
    render: Callable[[ImageSet, int], ImageSet] = lambda images, seed: images
    """Returns all of its training images, given the recipe's real ones and a seed."""


@dataclass(frozen=True)
class Recipe:
    """The data, pre-processing and method that produce the model `name`."""

    name: str
    method: str
    description: str
    data: DatasetSpec
    preprocessing: Preprocessor
    fit: Fit
    folds: int = 5
    """How many of five folds are held out in turn for calibration, before a final fit on all images.
    With 0 there is a single fit, which excludes its holdout images."""
    backbone: Callable[[], nn.Module] | None = None
    """Creates a frozen feature extractor, which runs once on each image before `fit`."""
    first_stage: FirstStage | None = None
    """Its confidence was tuned on the recipe's own data, so it is not used with a user's data."""
    synthesize: Callable[[ImageSet, int], ImageSet | None] = lambda images, seed: None
    """Returns additional training images, given the real ones and a seed."""
    labelled_negative_fraction: float = 0
    """The fraction of holdout negatives that may get a label, so that fewer in-distribution images are rejected."""
    additional_tasks: tuple[Task, ...] = ()
    """The tasks that the method supports besides that of `data`."""
    int8: bool = False
    """Whether to export int8 convolutions. MobileNet's depthwise ones would become slower and less accurate."""


_SMALL_FACE = Face(width=23, height=28)
RECIPES = (
    Recipe(
        "mnist-cnn",
        "cnn",
        "A compact modern CNN",
        MNIST,
        Digit(),
        digit_cnn.fit,
        folds=0,
        first_stage=FirstStage(digit_cnn.fit_scan_stage, 0.99, preprocessing=Scan(), render=render_digit_scans),
        synthesize=synthesize_digit_data,
        int8=True,
    ),
    Recipe(
        "mnist-pso-cnn",
        "pso-cnn",
        "A CNN optimised by two particle swarms",
        MNIST,
        Digit(),
        pso_cnn.fit,
        folds=0,
        synthesize=synthesize_digit_data,
    ),
    Recipe(
        "corel-mobilenet",
        "mobilenet",
        "MobileNetV3 (Apache-2.0) with a trained head",
        COREL_WITH_NEGATIVES,
        Photo(side=224),
        corel_head.fit,
        backbone=mobilenet.Backbone,
        first_stage=FirstStage(
            partial(corel_head.fit, config=corel_head.FIRST_STAGE),
            confidence=0.8,
            rejection_confidence=0.985,
            backbone=partial(mobilenet.Backbone, mobilenet.SMALL_WEIGHTS, 160),
        ),
        additional_tasks=("faces",),
    ),
    Recipe(
        "corel-dbm-svm",
        "dbm-svm",
        "SIFT words and colours fused by a DBM, then an SVM",
        COREL_WITH_NEGATIVES,
        SiftAndColour(side=200, descriptors=768, dense=True),
        dbm_svm.fit,
        labelled_negative_fraction=0.1,
    ),
    Recipe(
        "corel-qcnn",
        "qcnn",
        "A quaternion CNN",
        COREL_WITH_NEGATIVES,
        Photo(side=192),
        partial(quaternion_cnn.fit, config=quaternion_cnn.TUNED),
        folds=2,
        labelled_negative_fraction=0.1,
    ),
    Recipe("orl-erbf", "erbf", "An elastic RBF network on K-L features", ORL, _SMALL_FACE, elastic_rbf.fit),
    Recipe("orl-matrix-net", "matrix-net", "A multi-layer matrix-input network", ORL, _SMALL_FACE, matrix_network.fit),
)
DEFAULT_METHODS: dict[Task, str] = {"digits": "cnn", "photos": "mobilenet", "faces": "mobilenet"}


def get_recipe(name: str) -> Recipe:
    """Return the recipe of the bundled model `name`."""
    for recipe in RECIPES:
        if recipe.name == name:
            return recipe
    raise InvalidOptionError(
        f"There is no recipe '{name}'. Choose one of {', '.join(recipe.name for recipe in RECIPES)}."
    )


def select_recipe(task: Task, method: str | None) -> Recipe:
    """Return the recipe that trains `method`, or else the default method of `task`, on a user's data."""
    recipes = {recipe.method: recipe for recipe in RECIPES}
    # The bundled configurations of these two are specific to Corel.
    recipes["qcnn"] = replace(recipes["qcnn"], preprocessing=Photo(side=96), fit=quaternion_cnn.fit)
    recipes["mobilenet"] = replace(recipes["mobilenet"], fit=mobilenet.fit)
    supported = [name for name, recipe in recipes.items() if task in (recipe.data.task, *recipe.additional_tasks)]
    method = method or DEFAULT_METHODS[task]
    if method not in supported:
        raise InvalidOptionError(f"'{method}' is not a method for {task}. Choose one of {', '.join(supported)}.")
    return recipes[method]
