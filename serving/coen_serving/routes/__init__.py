"""The HTTP API."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from coen_client import wire
from coen_serving import http_errors
from coen_serving.guard import Guard
from coen_serving.limits import Limits
from coen_serving.metrics import Measured
from coen_serving.routes import classify, console, inference, models, status, tasks
from coen_serving.service import Service


def build_app(service: Service) -> FastAPI:
    app = FastAPIOffline(
        title="CoEn",
        summary="An image classifier that learns new classes while it serves.",
        version=version("coen"),
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},
        responses={"4XX": {"model": wire.Error}, "5XX": {"model": wire.Error}},
    )
    app.state.service = service
    for module in (classify, tasks, models, inference, status, console):
        app.include_router(module.router)
    # The proxy runs these two first, unless its cluster was started without them.
    app.add_middleware(Limits)
    app.add_middleware(Guard, keyring=service.keyring)
    app.add_middleware(Measured, metrics=service.metrics)
    http_errors.install(app)
    return app
