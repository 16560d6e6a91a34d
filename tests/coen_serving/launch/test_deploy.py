import asyncio
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import httpx
import yaml
from ray._common.utils import import_attr
from ray.serve.schema import ServeDeploySchema
from starlette.responses import PlainTextResponse

from coen.store import open_storage
from coen_serving.config import Config
from coen_serving.http.keys import add_key

DEPLOY = Path("deploy")
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


def test_the_rayservice_holds_the_serve_config_that_is_tested_for_real():
    service = yaml.safe_load((DEPLOY / "rayservice.yaml").read_text())["spec"]
    embedded = yaml.safe_load(service["serveConfigV2"])
    ServeDeploySchema(**embedded)
    config = Config(**embedded["applications"][0]["args"])
    del embedded["applications"][0]["args"]["weights"]
    assert embedded == yaml.safe_load((DEPLOY / "serve.yaml").read_text())

    (head,) = service["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]["containers"]
    assert {"name": "COEN_STORE", "value": config.store} in head["env"]


def test_a_proxy_in_the_image_s_environment_checks_keys_and_sizes(tmp_path, monkeypatch):
    (line,) = re.findall(r"^ENV (.*)", DOCKERFILE.replace("\\\n", ""), re.MULTILINE)
    environment = dict(pair.split("=") for pair in line.split())
    assert f"VOLUME {environment['COEN_STORE']}\n" in DOCKERFILE
    monkeypatch.setenv("COEN_STORE", str(tmp_path))
    key = add_key(open_storage(tmp_path), "ops", "change")

    # Ray itself says which function those variables name.
    code = "from ray.serve._private import constants as c\n"
    code += "print(c.RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH)"
    named = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    app = PlainTextResponse("reached")
    for kind, arguments, options in import_attr(named.strip())():
        app = kind(app, *arguments, **options)

    async def status(content, **headers):
        http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
        response = await http.post("/v1/models/m/rollback", content=content, headers=headers)
        return response.status_code

    assert asyncio.run(status(b"{}")) == 401
    assert asyncio.run(status(b"{}", authorization=f"Bearer {key}")) == 200
    assert asyncio.run(status(bytes(10**5), authorization=f"Bearer {key}")) == 413


def test_the_deployment_files_name_the_versions_that_the_tests_run_on():
    assert f"FROM python:{sys.version_info.major}.{sys.version_info.minor}-" in DOCKERFILE
    for package, pinned in re.findall(r'"(\w+)==([\d.]+)\*"', DOCKERFILE):
        assert version(package).startswith(pinned)
    service = yaml.safe_load((DEPLOY / "rayservice.yaml").read_text())["spec"]
    assert version("ray").startswith(service["rayClusterConfig"]["rayVersion"].rpartition(".")[0])
