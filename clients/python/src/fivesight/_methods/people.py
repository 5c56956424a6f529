"""Enrolling and identifying people."""

import json
from collections.abc import AsyncGenerator, Iterable, Sequence
from http import HTTPStatus
from typing import Literal

from fivesight._batches import convert_read_error
from fivesight._bulk import BulkCall
from fivesight._parsing import JsonObject, parse_list, parse_object
from fivesight._progress import ProgressOption, ProgressReporter
from fivesight._session import Query, Request, Session, build_path, list_strings
from fivesight._sources import FilePath, Source, count_sources, get_file_name
from fivesight.errors import ApiError, FivesightError
from fivesight.results import Detection, EnrolledFace, Enrolment, Identification, Person, Verification

type Override = Literal["poor_face", "face_mismatch", "looks_like_another", "similar_name"]

_PEOPLE_PAGE_SIZE = 1000  # the server's maximum
_PHOTO_ERROR_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONFLICT,
    HTTPStatus.CONTENT_TOO_LARGE,
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
    HTTPStatus.UNPROCESSABLE_CONTENT,
)


class PeopleMethods:
    _session: Session

    async def enroll(
        self, name: str, path: Source, *, face: int | None = None, override: Sequence[Override] = ()
    ) -> Enrolment:
        """Add the face in a photo to the person `name`, who is created if they are new.

        Args:
            name: The person's name.
            path: The photo's path, or its content.
            face: The index of the face in the `boxes` of a `several_faces` error.
            override: The checks to skip, by their error codes.
        """
        file = get_file_name(path)
        query: Query = {"face": face, "override": list_strings(override, "override")}
        request = Request("POST", "/v1/people/enroll", query, [("file", path)], {"name": name})
        return parse_object(Enrolment, await self._session.fetch_json(request), file=file)

    async def enroll_many(
        self,
        photos: Iterable[tuple[str, Source]],
        *,
        override: Sequence[Override] = (),
        progress: ProgressOption = None,
    ) -> list[Enrolment | FivesightError]:
        """Enrol each (name, path) of `photos`, and return its enrolment or its error, in order.

        Photos are sent one at a time, since each is checked against the earlier ones. The server stores a photo once,
        so an interrupted call can be repeated. See `enroll` for `override`, and `read_many` for `progress`.
        """
        reporter = ProgressReporter(progress, "Enrolling", count_sources(photos))
        outcomes = []
        for name, path in photos:
            with reporter.show_status_line():
                outcome = await self._try_enroll(name, path, override)
            reporter.advance(1, failed_count=int(isinstance(outcome, FivesightError)))
            outcomes.append(outcome)
        return outcomes

    async def identify(
        self, path: Source, *, top_k: int | None = None, threshold: float | None = None, small_faces: bool = False
    ) -> Identification:
        """Return every face in a photo, with its name if it is an enrolled person's.

        Args:
            path: The photo's path, or its content.
            top_k: The number of candidates to return for each face. The default is 3.
            threshold: The confidence below which a face gets no name. The default is 0.5.
            small_faces: Also detect faces of half the usual minimum size, which takes four times as long.
        """
        file = get_file_name(path)
        query = {"top_k": top_k, "threshold": threshold, "small_faces": small_faces}
        document = await self._session.fetch_json(Request("POST", "/v1/people/identify", query, [("file", path)]))
        return _parse_identification(document, file)

    def identify_many(
        self,
        paths: Iterable[Source],
        *,
        top_k: int | None = None,
        threshold: float | None = None,
        small_faces: bool = False,
        checkpoint: FilePath | None = None,
        progress: ProgressOption = None,
    ) -> AsyncGenerator[Identification | FivesightError]:
        """Yield an `Identification` or a `FivesightError` for each of `paths`. See `identify` and `read_many`."""
        query = {"top_k": top_k, "threshold": threshold, "small_faces": small_faces}
        request = Request("POST", "/v1/people/identify/batch", query)
        call = BulkCall(self._session, "Identifying", request, _parse_identification)
        return call.map_files(paths, progress, checkpoint)

    async def verify(self, path: Source, other_path: Source) -> Verification:
        """Return whether the most prominent faces in the photos `path` and `other_path` are one person's."""
        request = Request("POST", "/v1/people/verify", files=[("file", path), ("other", other_path)])
        return parse_object(Verification, await self._session.fetch_json(request))

    async def detect_faces(self, path: Source, *, small_faces: bool = False) -> Detection:
        """Return the box and the landmarks of each face in the photo `path`. See `identify` for `small_faces`."""
        file = get_file_name(path)
        request = Request("POST", "/v1/people/detect", {"small_faces": small_faces}, [("file", path)])
        return parse_object(Detection, await self._session.fetch_json(request), file=file)

    async def list_people(self, search: str | None = None) -> list[Person]:
        """Return all people sorted by name, or those whose name contains every word of `search`."""
        people: list[Person] = []
        cursor = None
        while True:
            query: Query = {"search": search, "after": cursor, "limit": _PEOPLE_PAGE_SIZE}
            page = await self._session.fetch_json(Request("GET", "/v1/people", query))
            people += parse_list(Person, page, "people")
            cursor = page["next"]
            if cursor is None:
                return people

    async def get_person(self, person_id: str) -> Person:
        """Return the person `person_id`."""
        return parse_object(Person, await self._session.fetch_json(Request("GET", build_path("people", person_id))))

    async def rename_person(
        self, person_id: str, name: str, *, merge: bool = False, override: Sequence[Override] = ()
    ) -> Person:
        """Rename `person_id`. With `merge`, `name` may be that of another person, who gains their faces."""
        query: Query = {"merge": merge, "override": list_strings(override, "override")}
        body = json.dumps({"name": name}).encode()
        request = Request("PATCH", build_path("people", person_id), query, json_body=body, is_idempotent=not merge)
        return parse_object(Person, await self._session.fetch_json(request))

    async def delete_person(self, person_id: str, *, keep_photos: bool = False) -> None:
        """Erase `person_id` and their faces. With `keep_photos`, those in the photo library stay, as unknown faces."""
        path = build_path("people", person_id)
        await self._session.send(Request("DELETE", path, {"keep_photos": keep_photos}, is_idempotent=False))

    async def list_faces(self, person_id: str) -> list[EnrolledFace]:
        """Return the enrolled faces of `person_id`."""
        request = Request("GET", build_path("people", person_id, "faces"))
        return parse_list(EnrolledFace, await self._session.fetch_json(request), "faces")

    async def get_face_image(self, person_id: str, face_id: str) -> bytes:
        """Return the aligned crop of the enrolled face `face_id` as a PNG."""
        response = await self._session.send(Request("GET", build_path("people", person_id, "faces", face_id)))
        return response.content

    async def delete_face(self, person_id: str, face_id: str) -> None:
        """Erase the enrolled face `face_id`. The person stays, even with no faces."""
        path = build_path("people", person_id, "faces", face_id)
        await self._session.send(Request("DELETE", path, is_idempotent=False))

    async def _try_enroll(self, name: str, path: Source, override: Sequence[Override]) -> Enrolment | FivesightError:
        """Return the enrolment, or the error if this photo or this name caused it."""
        error: FivesightError
        try:
            return await self.enroll(name, path, override=override)
        except OSError as read_error:
            error = convert_read_error(read_error)
        except ApiError as api_error:
            if api_error.status not in _PHOTO_ERROR_STATUSES:
                raise
            error = api_error
        error.file = get_file_name(path)
        return error


def _parse_identification(result: JsonObject, file: str | None) -> Identification:
    return parse_object(Identification, result, file=file)
