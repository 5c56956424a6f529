"""Keeps the references of recently used templates, since preparing one costs more than reading a page."""

import threading
from collections import OrderedDict

from app.ocr.forms.reference import Reference
from app.ocr.forms.store import TemplateStore

_MAX_SIZE = 4  # of about 10 MB each


class ReferenceCache:
    """A thread-safe LRU cache by a template's version, which is unique across collections."""

    def __init__(self) -> None:
        self._references = OrderedDict[str, Reference]()
        self._lock = threading.Lock()

    def get_reference(self, version: str) -> Reference | None:
        with self._lock:
            if version in self._references:
                self._references.move_to_end(version)
            return self._references.get(version)

    def add_reference(self, version: str, reference: Reference) -> None:
        with self._lock:
            self._references[version] = reference
            if len(self._references) > _MAX_SIZE:
                self._references.popitem(last=False)

    def load_reference(self, store: TemplateStore, name: str) -> Reference:
        """Prepare the template `name` of `store`, and add it."""
        template, image = store.get_template_with_image(name)
        reference = Reference(template.definition, image)
        self.add_reference(template.version, reference)
        return reference
