"""Photos that the Corel models must reject: portraits, everyday photos and objects.

Half of LFW's people and half of the everyday photos are the test split, which is used only for reporting.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from app.runtime.sources import open_source
from app.vision.decode import Pixels
from training.data import public
from training.data.image_set import OUT_OF_DISTRIBUTION, ImageSet, SampleSource

# Everyday photos that show one of Corel's subjects, so are not negatives. Model-labelled, from the names and images.
_IN_CLASS_EVERYDAY_PHOTOS = {
    "beach": "sandbar seashore wreck",
    "buildings": "beacon boathouse bookshop breakwater castle flagpole monastery palace stupa",
    "buses": "school_bus trolleybus",
    "elephants": "African_elephant Indian_elephant tusker",
    "flowers": "cardoon daisy damselfly kite ringlet sulphur_butterfly",
    "food": "American_lobster French_loaf Granny_Smith acorn_squash artichoke bakery broccoli burrito cauliflower "
    "cheeseburger chocolate_sauce fig frying_pan hot_pot ice_cream ice_lolly jackfruit lemon meat_loaf mixing_bowl "
    "pineapple pomegranate potpie soup_bowl spaghetti_squash spatula trifle zucchini",
    "horses": "horse_cart",
    "mountains": "alp cliff mountain_tent promontory valley volcano",
}
# Caltech-101 classes that overlap Corel's, or a subject of `other-photos/outside`.
_EXCLUDED_OBJECT_CLASSES = ("pagoda", "pyramid", "strawberry", "windsor_chair")
_VALIDATION_PERSON_STRIDE = 3
_LFW_SIZE = 250
_CROP_FRACTION_RANGE = (0.5, 0.8)


def load_portraits(*, test: bool) -> ImageSet:
    """Return every LFW image of the people in the test split, or in the tuning split."""
    return _label_as_negatives([path for paths in _list_portraits_by_person(test=test) for path in paths])


def load_validation_portraits() -> ImageSet:
    """Return each image, whole and cropped, of the tuning split's people who are left out of training."""
    people = _list_portraits_by_person(test=False)[::_VALIDATION_PERSON_STRIDE]
    paths = [path for person_paths in people for path in person_paths]
    return _label_as_negatives([*paths, *_crop_portraits(paths)])


def load_everyday_photos(*, test: bool) -> ImageSet:
    """Return the everyday photos of the test or tuning split that show none of Corel's subjects."""
    in_class_names = {name for names in _IN_CLASS_EVERYDAY_PHOTOS.values() for name in names.split()}
    paths = public.list_files("everyday-photos", r".+\.jpg")[0 if test else 1 :: 2]
    return _label_as_negatives([path for path in paths if path.stem not in in_class_names])


def load_corel_with_negatives() -> ImageSet:
    """Return Corel's training split, followed by the training negatives, which have the label `OUT_OF_DISTRIBUTION`."""
    object_paths = public.list_files("teaching/objects", r".+\.jpg")
    objects = _label_as_negatives([path for path in object_paths if path.parent.name not in _EXCLUDED_OBJECT_CLASSES])
    return public.load_corel(test=False) + objects + load_everyday_photos(test=False) + _load_training_portraits()


def _load_training_portraits() -> ImageSet:
    """Return one image a person, so that no cross-validation fold shares a person. Every second one is cropped."""
    people = _list_portraits_by_person(test=False)
    paths = [person_paths[0] for index, person_paths in enumerate(people) if index % _VALIDATION_PERSON_STRIDE]
    return _label_as_negatives([*paths[::2], *_crop_portraits(paths[1::2])])


def _list_portraits_by_person(*, test: bool) -> list[list[Path]]:
    paths = public.list_files("lfw", r".+\.jpg")
    people = [list(person_paths) for _, person_paths in itertools.groupby(paths, lambda path: path.parent)]
    return people[0 if test else 1 :: 2]


def _crop_portraits(paths: Sequence[Path]) -> list[Pixels]:
    """Return a random crop of each image, without LFW's fixed framing and with less of its black padding."""
    generator = np.random.default_rng(0)
    crops = []
    for path in paths:
        pixels = open_source(path).opaque(_LFW_SIZE)
        image_size = np.array(pixels.shape[:2])
        crop_size = (image_size * generator.uniform(*_CROP_FRACTION_RANGE, size=2)).astype(int)
        top, left = generator.integers(image_size - crop_size)
        crops.append(pixels[top : top + crop_size[0], left : left + crop_size[1]].copy())
    return crops


def _label_as_negatives(sources: Sequence[SampleSource]) -> ImageSet:
    return ImageSet(sources, np.full(len(sources), OUT_OF_DISTRIBUTION), ())
