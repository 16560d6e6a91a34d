"""A model's history, derived from its version records and pointer moves."""

from coen.store.versions import Versions
from coen_schema.history import Event


def read_history(versions: Versions) -> list[Event]:
    events = []
    for x in versions.registrations():
        events.append(Event(**dict(x.saved), action=x.kind, version=x.version, task=x.task))
        if x.removed:
            events.append(Event(**dict(x.removed), action="remove", version=x.version))
    events += [Event(**dict(x.moved), action=x.action, version=x.version) for x in versions.moves()]
    return sorted(events, key=lambda event: event.time)
