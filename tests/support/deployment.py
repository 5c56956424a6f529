"""A running server, with direct access to its database."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from app.storage.database import Database
from app.storage.keys import Grant, create_key
from tests.support.processes import ServerProcess


@dataclass
class Deployment:
    server: ServerProcess
    home: Path
    settings: dict[str, Any]
    database: Database

    def create_key(self, collection: str | None = None, may_manage: bool = True) -> str:
        """Create and return a key for `collection`, which defaults to a new one."""
        return create_key(self.database, Grant(collection or uuid.uuid4().hex, may_manage))[1]
