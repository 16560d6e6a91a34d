"""The promises that a soak checks, against the store's own records."""

import math
from collections import Counter
from collections.abc import Iterator

from benchmarks.soak.users import MODELS, Users
from coen_client import wire
from coen_serving.http.keys import TRUSTED_SECONDS
from coen_serving.tasks.queue import TaskQueue

_CONTENT_ERRORS = ("holds no image", "has no label")
"""An edit can name what a rollback or an earlier edit has taken away."""


def broken_promises(users: Users) -> list[str]:
    for name in MODELS:
        users.study(name)
    return [*_of_tasks(users), *_of_answers(users), *_of_keys(users)]


def _of_tasks(users: Users) -> Iterator[str]:
    queue, recorded = TaskQueue(users.storage), set()
    for name, model in users.models.items():
        live = Counter(x.version for x in model.store.moves() if x.action == "activate")
        # One that was pruned before it went live is rightly learnt again.
        made = Counter(
            x.task for x in model.store.registrations() if not x.removed or live[x.version]
        )
        for task in queue.tasks(name):
            recorded.add(task.id)
            users.counts[f"tasks and edits that {task.state}"] += 1
            if made[task.id] > 1 or live[task.version or 0] > 1:
                yield f"The task {task.id} was done twice."
            if task.state == "succeeded":
                held = users.held.get((name, task.version or 0))
                if held is None or not users.accepted.get(task.id, set()) <= held:
                    yield f"Version {task.version} lacks images of the task {task.id}."
            elif made[task.id] or not any(x in (task.error or "") for x in _CONTENT_ERRORS):
                yield f"The task {task.id} is {task.state}: {task.error or task.stage}"
    yield from (f"The task {task} has no record." for task in users.accepted.keys() - recorded)


def _of_answers(users: Users) -> Iterator[str]:
    moves = {name: model.store.moves() for name, model in users.models.items()}
    for name, probe, generation, received, reply in users.answers:
        users.counts["answers marked stale" if reply.stale else "current answers"] += 1
        since = (x for x in moves[name] if x.generation >= generation)
        current = {x.version for x in since if x.moved.time.timestamp() <= received}
        if not reply.stale and reply.version not in current:
            yield f"Version {reply.version} of {name} answered, unmarked, in place of {current}."
        (result,), expected = reply.results, dict(users.expected[name, reply.version][probe].top)
        found = (
            {x.label: x.confidence for x in result.top}
            if isinstance(result, wire.Prediction)
            else {}
        )
        if found.keys() != expected.keys() or not all(
            math.isclose(found[label], expected[label], abs_tol=1e-3) for label in found
        ):
            yield f"Version {reply.version} of {name} answered {found}, and not {expected}."


def _of_keys(users: Users) -> Iterator[str]:
    for use in users.key_uses:
        if use.seconds_revoked > TRUSTED_SECONDS and not use.was_stale_answer:
            yield f"A key worked {use.seconds_revoked:.0f} s after it was revoked."
