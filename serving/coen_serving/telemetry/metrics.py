"""Prometheus metrics. Each replica counts for itself, and a scrape gathers them all."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily, SummaryMetricFamily
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coen.errors import DamagedStoreError
from coen.store.storage import Storage
from coen.store.versions import Versions, model_names
from coen_client.wire import TaskState
from coen_serving.tasks.queue import TaskQueue


class Metrics:
    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        self.requests = Counter("coen_requests", "Requests.", ["route", "status"], registry=own)
        self.latency = Histogram("coen_request_seconds", "Latency.", ["route"], registry=own)
        self.images = Counter("coen_images", "Images answered.", ["model", "unknown"], registry=own)
        self.batch_size = Histogram(
            "coen_batch_size", "Images in a batch.", buckets=(1, 2, 4, 8, 16, 32, 64), registry=own
        )
        self.queue = Gauge("coen_classify_requests", "Waiting or being answered.", registry=own)
        self.degraded = Gauge("coen_degraded", "1 while answers may be stale.", registry=own)

    def snapshot(self, replica: str) -> list[Metric]:
        """Returns the metrics, labelled by replica so that one that restarts is a new series."""
        families = list(self._registry.collect())
        for family in families:
            family.samples = [
                sample._replace(labels={**sample.labels, "replica": replica})
                for sample in family.samples
                if not sample.name.endswith("_created")
            ]
        return families


class MetricsMiddleware:
    """Counts and times requests by route, since paths hold names without limit."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def observed(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "other")
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.latency.labels(route).observe(time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, observed)


def store_metrics(storage: Storage, queue: TaskQueue) -> list[Metric]:
    """Returns the metrics that come from the store, and so are the same for every replica."""
    active = GaugeMetricFamily("coen_active_version", "The active version.", labels=["model"])
    states = GaugeMetricFamily("coen_tasks", "Tasks by state.", labels=["model", "state"])
    seconds = SummaryMetricFamily("coen_task_seconds", "From start to end.", labels=["model"])
    for model in model_names(storage):
        with suppress(DamagedStoreError):
            if pointer := Versions(storage, model).pointer():
                active.add_metric([model], pointer.version)
        if tasks := queue.tasks(model):
            for state in get_args(TaskState):
                states.add_metric([model, state], sum(task.state == state for task in tasks))
            times = [
                (x.ended.time - x.started).total_seconds() for x in tasks if x.ended and x.started
            ]
            seconds.add_metric([model], len(times), sum(times))
    return [active, states, seconds]


def exposition(families: Iterable[Metric]) -> bytes:
    """Returns Prometheus's text format, with the replicas' samples merged under each name."""
    merged: dict[str, Metric] = {}
    for family in families:
        if merged.setdefault(family.name, family) is not family:
            merged[family.name].samples += family.samples
    return generate_latest(_Collected(merged))


class _Collected:
    def __init__(self, families: Mapping[str, Metric]) -> None:
        self._families = families

    def collect(self) -> Iterator[Metric]:
        return iter(self._families.values())
