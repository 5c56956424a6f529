"""The reasons for which a model abstains, which is to return no label."""

from typing import Literal

type Reason = Literal[
    "blank",
    "unfamiliar",
    "ambiguous",
    "too_small",
    "multiple_digits",
    "empty_gallery",
    "blurred",
    "too_dark",
    "mouth_covered",
    "eyes_covered",
    "unclear",
]


class AbstentionError(Exception):
    """Raised by pre-processing when an image has no usable content, so that the model does not run."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason: Reason = reason
