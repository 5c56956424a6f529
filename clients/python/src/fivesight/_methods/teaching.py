"""Teaching a photo classifier by example. In each method, `model` is the taught model's name."""

from collections.abc import Iterable

from fivesight._bulk import BulkCall
from fivesight._parsing import JsonObject, parse_list, parse_object
from fivesight._progress import ProgressOption
from fivesight._session import Query, Request, Session, build_path
from fivesight._sources import Source
from fivesight.errors import FivesightError
from fivesight.results import AddedExample, Deletion, Example, Review, Snapshot, TaughtClass

_MAX_EXAMPLE_COUNT = 20_000  # of a model, and of a page


class TeachingMethods:
    _session: Session

    async def add_examples(
        self,
        model: str,
        label: str | None,
        paths: Iterable[Source],
        *,
        relabel: bool = True,
        progress: ProgressOption = None,
    ) -> list[AddedExample | FivesightError]:
        """Store `paths` as examples of `label`, and return the outcome or the error of each, in order.

        The server stores an image once, so an interrupted call can be repeated.

        Args:
            model: The model's name. It is created if it is new.
            label: The class, or None for negative examples, which show none of the classes.
            paths: Any number of images, each as a path or as bytes.
            relabel: Whether an image that is stored under another label takes this one.
            progress: See `read_many`.
        """
        query = {**_build_label_query(label), "relabel": relabel}
        request = Request("POST", build_path("models", model, "examples"), query)
        call = BulkCall(self._session, "Teaching", request, _parse_added_example)
        return [outcome async for outcome in call.map_files(paths, progress)]

    async def list_examples(self, model: str) -> list[Example]:
        """Return all examples of `model`, newest first."""
        request = Request("GET", build_path("models", model, "examples"), {"limit": _MAX_EXAMPLE_COUNT})
        return parse_list(Example, await self._session.fetch_json(request), "details")

    async def get_example_image(self, model: str, example_id: str) -> bytes:
        """Return the stored, downscaled image of `example_id` as a JPEG."""
        response = await self._session.send(Request("GET", build_path("models", model, "examples", example_id)))
        return response.content

    async def relabel_example(self, model: str, example_id: str, label: str | None) -> Example:
        """Give `example_id` another `label`. None makes it a negative example."""
        request = Request("PATCH", build_path("models", model, "examples", example_id), _build_label_query(label))
        return parse_object(Example, await self._session.fetch_json(request))

    async def delete_example(self, model: str, example_id: str, *, everywhere: bool = False) -> Deletion:
        """Delete `example_id`. With `everywhere`, its image is erased from snapshots too."""
        path = build_path("models", model, "examples", example_id)
        request = Request("DELETE", path, {"everywhere": everywhere}, is_idempotent=False)
        return parse_object(Deletion, await self._session.fetch_json(request))

    async def list_classes(self, model: str) -> list[TaughtClass]:
        """Return the classes of `model`, sorted by label."""
        request = Request("GET", build_path("models", model, "classes"))
        return parse_list(TaughtClass, await self._session.fetch_json(request), "classes")

    async def declare_class(self, model: str, label: str, description: str | None = None) -> None:
        """Create the class `label` without examples, or set its `description`: what its photos show, in English."""
        query = {"label": label, "description": description}
        await self._session.send(Request("PUT", build_path("models", model, "classes"), query))

    async def rename_class(self, model: str, label: str, new_label: str, *, merge: bool = False) -> None:
        """Rename the class `label`. With `merge`, `new_label` may be another class, which gains its examples."""
        query: Query = {"label": label, "to": new_label, "merge": merge}
        await self._session.send(Request("PATCH", build_path("models", model, "classes"), query, is_idempotent=False))

    async def delete_class(self, model: str, label: str | None, *, everywhere: bool = False) -> Deletion:
        """Delete the class `label`, or for None the negative examples. `everywhere` includes snapshots."""
        query = {**_build_label_query(label), "everywhere": everywhere}
        request = Request("DELETE", build_path("models", model, "classes"), query, is_idempotent=False)
        return parse_object(Deletion, await self._session.fetch_json(request))

    async def review_model(self, model: str) -> Review:
        """Return the held-out accuracy of `model`, its confusions, and the examples that may be mislabelled."""
        request = Request("GET", build_path("models", model, "review"))
        return parse_object(Review, await self._session.fetch_json(request))

    async def rename_model(self, model: str, new_name: str) -> None:
        """Rename `model` to `new_name`."""
        await self._session.send(Request("PATCH", build_path("models", model), {"to": new_name}, is_idempotent=False))

    async def export_model(self, model: str, *, shared: bool = False) -> bytes:
        """Return a ZIP file of `model` as a model directory. With `shared`, keys of every collection may use it."""
        response = await self._session.send(Request("GET", build_path("models", model, "export"), {"shared": shared}))
        return response.content

    async def delete_model(self, model: str) -> None:
        """Erase `model`, with its examples and snapshots."""
        await self._session.send(Request("DELETE", build_path("models", model), is_idempotent=False))

    async def list_snapshots(self, model: str) -> list[Snapshot]:
        """Return the snapshots of `model`, newest first."""
        request = Request("GET", build_path("models", model, "snapshots"))
        return parse_list(Snapshot, await self._session.fetch_json(request), "snapshots")

    async def take_snapshot(self, model: str, name: str) -> Snapshot:
        """Record the current examples and their labels as the snapshot `name`."""
        request = Request("POST", build_path("models", model, "snapshots", name), is_idempotent=False)
        return parse_object(Snapshot, await self._session.fetch_json(request))

    async def restore_snapshot(self, model: str, name: str) -> Snapshot:
        """Roll `model` back to the snapshot `name`, and return a snapshot of the state before that."""
        request = Request("POST", build_path("models", model, "snapshots", name, "rollback"), is_idempotent=False)
        document = await self._session.fetch_json(request)
        return parse_object(Snapshot, document["undo"])

    async def delete_snapshot(self, model: str, name: str) -> None:
        """Delete the snapshot `name`, and erase the images that only it holds."""
        await self._session.send(Request("DELETE", build_path("models", model, "snapshots", name), is_idempotent=False))


def _build_label_query(label: str | None) -> Query:
    return {"negative": True} if label is None else {"label": label}


def _parse_added_example(result: JsonObject, file: str | None) -> AddedExample:
    return parse_object(AddedExample, result, file=file)
