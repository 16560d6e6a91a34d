"""The FastAPI application."""

import warnings
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.exceptions import FastAPIDeprecationWarning
from fastapi_offline import FastAPIOffline

from coen_client import wire
from coen_serving.http import errors
from coen_serving.http.auth import AuthMiddleware
from coen_serving.http.limits import BodyLimitMiddleware
from coen_serving.http.options import check_options
from coen_serving.http.routes import (
    classify,
    console,
    models,
    owner,
    review,
    status,
    tasks,
    traffic,
    v2,
)
from coen_serving.http.service import Service
from coen_serving.telemetry.metrics import MetricsMiddleware

# It uses options that FastAPI has deprecated, but their successor loads /docs from a CDN.
warnings.filterwarnings("ignore", category=FastAPIDeprecationWarning, module="fastapi_offline")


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
    for module in (classify, tasks, models, owner, review, traffic, v2, status):
        app.include_router(module.router, dependencies=[Depends(check_options)])
    app.include_router(console.router)  # A page's address may carry anything.
    # The proxy runs these two first, unless its cluster was started without them.
    app.add_middleware(BodyLimitMiddleware)
    app.add_middleware(AuthMiddleware, keyring=service.keyring)
    app.add_middleware(MetricsMiddleware, metrics=service.metrics)
    errors.install(app)
    return app
