"""Opens images from paths, bytes or arrays, and maps a function over many of them with one error per image."""

import functools
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from app.errors import FivesightError, UnreadableFileError, UnusableImageError
from app.runtime.parallel import map_ordered
from app.settings import Settings
from app.vision.abstention import AbstentionError
from app.vision.decode import Picture, Pixels, open_picture

ImageSource = Picture | Path | bytes | Pixels

_load_settings = functools.cache(Settings)


def open_source(source: ImageSource, max_pixels: int | None = None) -> Picture:
    """Return `source` as a `Picture`. `max_pixels` limits an encoded image, and defaults to FIVESIGHT_MAX_PIXELS."""
    if isinstance(source, Picture):
        return source
    if isinstance(source, Path):
        source = source.read_bytes()
    if isinstance(source, bytes):
        return open_picture(source, max_pixels or _load_settings().max_pixels)
    return Picture.from_pixels(source)


def map_images[Result](
    function: Callable[[Picture], Result],
    sources: Collection[ImageSource],
    *,
    parallel: bool = False,
    max_pixels: int | None = None,
) -> Iterator[Result | FivesightError]:
    """Open each of `sources`, and yield the result of `function` or that image's input error, in order.

    With `parallel`, files are processed in one thread per core. `max_pixels` is passed to `open_source`.
    """

    def process_source(source: ImageSource) -> Result | FivesightError:
        return catch_input_error(lambda: function(open_source(source, max_pixels)))

    # In-memory arrays are small, so their time is spent in Python, where threads only add contention.
    uses_threads = parallel and any(isinstance(source, Path) for source in sources)
    return map_ordered(process_source, sources, "threads" if uses_threads else "serial")


def catch_input_error[Result](function: Callable[[], Result]) -> Result | FivesightError:
    """Call `function`, which processes one file. Return its result, or the error if the file caused it.

    Server errors (status 500 and above) are raised, since they would affect every file.
    """
    try:
        return function()
    except AbstentionError as abstention:
        return UnusableImageError(f"The image has no usable content (reason: {abstention.reason}).")
    except OSError as error:
        return UnreadableFileError(str(error))
    except FivesightError as error:
        return error.to_item_error()
