"""Reading numbers, tables and forms."""

import functools
from collections.abc import AsyncGenerator, Iterable
from http import HTTPStatus
from pathlib import Path

from fivesight._bulk import BulkCall
from fivesight._parsing import JsonObject, parse_object
from fivesight._progress import ProgressOption
from fivesight._session import Request, Session, build_path
from fivesight._sources import FilePath, Source, get_file_name
from fivesight._spreadsheets import Outcomes, SpreadsheetWriter
from fivesight.errors import ApiError, FivesightError
from fivesight.results import Reading, TotalsOption


class ReadingMethods:
    _session: Session

    async def read_numbers(
        self,
        path: Source,
        *,
        pattern: str | None = None,
        template: str | None = None,
        totals: TotalsOption | None = None,
        model: str | None = None,
        threshold: float | None = None,
    ) -> Reading:
        """Read the numbers and tables in an image, or on every page of a PDF or TIFF.

        Args:
            path: The file's path, or its content.
            pattern: The format of the numbers, such as `d{5}`, `decimal` or `date`.
            template: The name of a template. Each page is then read as a copy of that form, into `Reading.forms`.
            totals: Check that each table's last row has the totals of its `columns`, or its last column of its `rows`.
            model: A reader other than the server's default.
            threshold: The confidence below which a number's text contains a `?`. The default is the model's own.
        """
        file = get_file_name(path)
        query = {"pattern": pattern, "template": template, "totals": totals, "model": model, "threshold": threshold}
        document = await self._session.fetch_json(Request("POST", "/v1/digits/read", query, [("file", path)]))
        return parse_object(Reading, document, file=file, template=template, totals_option=totals)

    def read_many(
        self,
        paths: Iterable[Source],
        *,
        pattern: str | None = None,
        template: str | None = None,
        totals: TotalsOption | None = None,
        model: str | None = None,
        threshold: float | None = None,
        checkpoint: FilePath | None = None,
        progress: ProgressOption = None,
    ) -> AsyncGenerator[Reading | FivesightError]:
        """Yield a `Reading` or a `FivesightError` for each of `paths`, in order. See `read_numbers` for its options.

        An error that is not caused by one file, such as a wrong key or a lasting outage, is raised.

        Args:
            paths: Any number of files, each as a path or as bytes.
            checkpoint: A file that stores each result. A call with the same options sends only the other files.
            progress: A function that takes a `Progress`, or whether to print it. By default it is shown on a terminal.
        """

        def parse_result(result: JsonObject, file: str | None) -> Reading:
            return parse_object(Reading, result["reading"], file=file, template=template, totals_option=totals)

        query = {"pattern": pattern, "template": template, "totals": totals, "model": model, "threshold": threshold}
        request = Request("POST", "/v1/digits/read/batch", query)
        fetch_version = functools.partial(self._fetch_template_version, template) if template else None
        call = BulkCall(self._session, "Reading", request, parse_result, fetch_version)
        return call.map_files(paths, progress, checkpoint)

    async def write_spreadsheet(self, readings: Outcomes, path: FilePath) -> list[Path]:
        """Write `readings`, such as those from `read_many`, to the `.csv` or `.xlsx` file `path`.

        A file that failed gets a row with its error. Return the paths that were written: `path`, and for XLSX
        readings that exceed one request also `NAME-part2.xlsx` and so on.
        """
        return await SpreadsheetWriter(self._session, Path(path)).write(readings)

    async def _fetch_template_version(self, name: str) -> str | None:
        """Return the time at which the template `name` last changed, or None if the key may only use it."""
        try:
            template = await self._session.fetch_json(Request("GET", build_path("templates", name)))
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                return None
            raise
        return template.get("updated_at")
