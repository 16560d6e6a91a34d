"""A day on a two-node cluster with an S3 store, under load. It needs a loopback-only network."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import psutil
import typer
import yaml

from benchmarks.harness import as_tar, read_split, wait_until
from benchmarks.hot_swap import Trace, under_load
from benchmarks.s3_server import BUCKET, s3_server
from benchmarks.two_nodes import ADDRESS, Node, tool, two_nodes
from coen.backbone.weights import fetch_weights
from coen.defaults import DEFAULT_BACKBONE
from coen.store import open_storage
from coen_client import DEFAULT_URL, Client
from coen_serving.http.keys import add_key
from coen_serving.inference.version_cache import WATCH_SECONDS

STORE = f"s3://{BUCKET}/store"
SERVE_CONFIG = Path(__file__).parents[1] / "deploy/serve.yaml"


def deploy_config(arguments: dict[str, str], **scaling: float) -> None:
    """The shipped Serve config, with a backbone and sizes that fit this machine."""
    config: dict[str, Any] = yaml.safe_load(SERVE_CONFIG.read_text())
    application = config["applications"][0]
    application["args"] |= arguments
    application["deployments"][0]["autoscaling_config"] |= scaling
    for deployment in application["deployments"]:
        deployment["ray_actor_options"]["num_cpus"] = 1
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(config, file)
        subprocess.run([tool("serve"), "deploy", file.name], check=True, capture_output=True)


def is_running(classifiers: int) -> bool:
    """Whether the Serve config has taken over, with that many replicas."""
    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    url = "http://127.0.0.1:8265/api/serve/applications/"
    application = httpx.get(url, headers=token, trust_env=False, timeout=60).json()
    application = application["applications"]["coen"]
    replicas = application["deployments"].get("Classifier", {}).get("replicas", [])
    states = [replica["state"] for replica in replicas]
    time.sleep(1)
    is_live = application["status"] == "RUNNING" and application["source"] == "declarative"
    return bool(is_live and states == ["RUNNING"] * classifiers)


def live_through(
    client: Client, trace: Trace, tasks: list[bytes], worker: Node, arguments: dict[str, str]
) -> None:
    def step(name: str, action: Callable[[], object]) -> None:
        started = time.monotonic()
        action()
        print(f"{name}: {time.monotonic() - started:.0f} s", flush=True)

    def roll(*versions: int) -> None:
        for version in versions:
            trace.swap(partial(client.rollback, version))
            time.sleep(0.3)

    def scale(classifiers: int, **scaling: float) -> None:
        deploy_config(arguments, max_replicas=classifiers, **scaling)
        wait_until(partial(is_running, classifiers))

    def lose_the_worker() -> int | None:
        task = client.submit(tasks[2])
        print(f"The worker node dies with: {', '.join(worker.replicas())}")
        worker.kill()
        return client.wait(task.id).version

    step("Learn", lambda: trace.swap(lambda: client.learn(tasks[1]).version))
    step("Roll back", lambda: roll(1, 2, 1))
    step("Replace every replica by the Serve config", lambda: scale(1, min_replicas=1))
    eager = {"min_replicas": 1, "target_ongoing_requests": 0.1, "upscale_delay_s": 0}
    step("Autoscale to 2 replicas", lambda: scale(2, **eager))
    step("Roll back", lambda: roll(2, 1, 2, 1, 2))
    assert worker.replicas(), "Serve put nothing on the worker node."
    step("Kill the worker node during a task", lambda: trace.swap(lose_the_worker))
    step("Recover", lambda: wait_until(partial(is_running, 2)))
    step("Roll back", lambda: roll(1, 2, 3, 1, 3))


def outlast_the_store(client: Client, s3: subprocess.Popen[bytes], probe: bytes) -> None:
    time.sleep(WATCH_SECONDS + 1)  # Until a replica that got no request has followed too.
    s3.send_signal(signal.SIGSTOP)
    wait_until(lambda: psutil.Process(s3.pid).status() == psutil.STATUS_STOPPED)
    answers = [client.classify(probe) for _ in range(20)]
    assert {(answer.version, answer.stale) for answer in answers} == {(3, True)}, answers
    wait_until(lambda: client.health().status == "degraded")
    s3.send_signal(signal.SIGCONT)
    wait_until(lambda: not any(client.classify(probe).stale for _ in range(20)))
    print("With the store frozen, 20 of 20 answers came from the last version, marked stale.")


def main(data: Path, clients: int = 2, backbone: str = DEFAULT_BACKBONE) -> None:
    """Sends DATA's train/ split as three tasks, and probes with test/ images."""
    images = read_split(data, "train")
    labels = sorted({image.label for image in images})
    tasks = [as_tar(x for x in images if x.label in labels[part::3]) for part in range(3)]
    probes = [image.data for image in read_split(data, "test")[:4]]
    arguments = {"backbone": backbone, "weights": str(fetch_weights(backbone))}
    with s3_server() as s3, two_nodes(cpus=3) as (_, worker):
        key = add_key(open_storage(STORE), "benchmark", "change")
        options = {**arguments, "address": ADDRESS, "store": STORE, "host": "0.0.0.0"}
        subprocess.run(
            [tool("coen"), "serve", *(f"--{n}={v}" for n, v in options.items())], check=True
        )
        refusal = httpx.get(f"{DEFAULT_URL}/v1/models", trust_env=False)
        # Serve adds the id behind the proxy's middleware, so that is what refused.
        assert (refusal.status_code, refusal.headers.get("x-request-id")) == (401, None)

        with Client(key=key, retries=8) as client:
            trace = Trace()
            trace.swap(lambda: client.learn(tasks[0]).version)
            with under_load(client, trace, probes, clients, pause=0.2):
                live_through(client, trace, tasks, worker, arguments)
            assert [version.version for version in client.versions().versions] == [1, 2, 3]
            outlast_the_store(client, s3, probes[0])
    trace.conclude()


if __name__ == "__main__":
    typer.run(main)
