from pathlib import Path

import yaml
from ray.serve.schema import ServeDeploySchema

from coen_serving import proxy
from coen_serving.config import Config

DEPLOY = Path("deploy")


def test_the_rayservice_holds_the_serve_config_that_is_tested_for_real():
    service = yaml.safe_load((DEPLOY / "rayservice.yaml").read_text())["spec"]
    embedded = yaml.safe_load(service["serveConfigV2"])
    ServeDeploySchema(**embedded)
    config = Config(**embedded["applications"][0]["args"])
    del embedded["applications"][0]["args"]["weights"]
    assert embedded == yaml.safe_load((DEPLOY / "serve.yaml").read_text())

    (head,) = service["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]["containers"]
    assert {"name": "COEN_STORE", "value": config.store} in head["env"]


def test_the_image_turns_on_the_proxy_s_checks():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    assert all(
        f"{name}={value}" in dockerfile for name, value in proxy.environment("/store").items()
    )
