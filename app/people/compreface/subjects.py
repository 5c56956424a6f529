"""People as CompreFace's subjects, whose names are matched without regard to case."""

import sqlalchemy as sa

from app.people.errors import AmbiguousSubjectError
from app.people.names import Name
from app.people.store import PeopleStore
from app.storage.collation import make_sort_key
from app.storage.schema.people import people


class SubjectStore(PeopleStore):
    """A store whose every lookup by name ignores case. Writes do that lookup under the collection's lock."""

    def _find_person_id(self, connection: sa.Connection, name: Name) -> str | None:
        """Return the id of the person named exactly `name`, or else of the only one whose name differs in case."""
        query = sa.select(people.c.name, people.c.id).where(
            people.c.collection == self.collection, people.c.sort_key == make_sort_key(name)
        )
        ids_by_name: dict[str, str] = {
            row.name: row.id for row in connection.execute(query) if row.name.lower() == name.lower()
        }
        if name in ids_by_name:
            return ids_by_name[name]
        if len(ids_by_name) > 1:
            raise AmbiguousSubjectError(f"subject '{name}' matches {sorted(ids_by_name)}. Use one of those spellings.")
        return next(iter(ids_by_name.values()), None)
