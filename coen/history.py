"""What has happened to a model. It is read from the records that did it, so it cannot miss one."""

from datetime import datetime

from pydantic import BaseModel

from coen.store.versions import Versions


class Event(BaseModel):
    time: datetime
    actor: str | None
    """The key's name, where a key was used."""
    action: str
    """learn, correct, edit or import for a saved version; activate, rollback or remove."""
    version: int | None = None
    task: str | None = None


def read_history(versions: Versions) -> list[Event]:
    events = []
    for x in versions.registrations():
        events.append(Event(**dict(x.saved), action=x.kind, version=x.version, task=x.task))
        if x.removed:
            events.append(Event(**dict(x.removed), action="remove", version=x.version))
    events += [Event(**dict(x.moved), action=x.action, version=x.version) for x in versions.moves()]
    return sorted(events, key=lambda event: event.time)
