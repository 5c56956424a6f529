"""The methods of the clients, as coroutines, with one module for each part of the API."""

from fivesight._methods.classifying import ClassifyingMethods
from fivesight._methods.people import PeopleMethods
from fivesight._methods.reading import ReadingMethods
from fivesight._methods.teaching import TeachingMethods
from fivesight._methods.templates import TemplateMethods
from fivesight._session import Request, Session


class Methods(ReadingMethods, TemplateMethods, ClassifyingMethods, TeachingMethods, PeopleMethods):
    def __init__(self, session: Session) -> None:
        self._session = session

    async def wait_until_ready(self, timeout: float = 60) -> None:
        """Wait until the server accepts requests. Raise the last error after `timeout` seconds."""
        await self._session.send(Request("GET", "/health/ready"), startup_timeout=timeout)
