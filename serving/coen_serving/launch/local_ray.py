"""A private Ray on this machine that stays off the network and leaves nothing behind.

Ray reads most of its settings as it is imported, so nothing may import it before `local_ray`.
"""

import logging
import os
import secrets
import signal
import site
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

import psutil

from coen_serving.telemetry.logs import logging_config

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_SAFETY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what keeps Ray's ports on loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Each replica opens one gRPC port on all interfaces, and only the token guards it.
    "RAY_AUTH_MODE": "token",
    # Otherwise a second server could share the port, and get half of the requests.
    "SERVE_SOCKET_REUSE_PORT_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
TUNING = {
    # By default idle OpenMP threads spin, and processes that share cores then starve each other.
    "GOMP_SPINCOUNT": "2000",
    "PYTHONWARNINGS": "ignore::DeprecationWarning",
    "RAY_worker_niceness": "0",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "60",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "5000",
    "RAY_SERVE_ENABLE_TASK_EVENTS": "0",
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
    "RAY_DISABLE_WORKER_LOG_PREFIX": "1",
    "RAY_DEDUP_LOGS": "0",
    "RAY_ROTATION_MAX_BYTES": str(16 * 2**20),
    # Replicas use the device they are given, and do not get one from Ray.
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
}


@contextmanager
def local_ray(host: str, port: int, variables: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Starts Ray and Serve's proxy with `variables` set. Yields those that replicas need too.

    Inside, SIGTERM and SIGHUP raise KeyboardInterrupt as Ctrl-C does.
    """
    if "ray" in sys.modules:
        raise RuntimeError("Ray was imported before its settings were made.")
    home = str(Path.home())
    # Not in TMPDIR, which can be too long for the 107 bytes of a socket's path.
    with tempfile.TemporaryDirectory(prefix="coen", dir="/tmp", ignore_cleanup_errors=True) as tmp:
        # Without this file in its home, Ray asks cloud metadata addresses where it is running.
        Path(tmp, "ray_bootstrap_config.yaml").write_text("{}")
        # Packages installed for the user are found through the home too.
        os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
        os.environ.update({**TUNING, **os.environ, **_SAFETY, **variables})
        # The proxy reads the keys from the store, so on S3 it needs the user's credentials.
        os.environ.setdefault("AWS_SHARED_CREDENTIALS_FILE", f"{home}/.aws/credentials")
        os.environ.setdefault("AWS_CONFIG_FILE", f"{home}/.aws/config")
        os.environ.update(HOME=tmp, RAY_AUTH_TOKEN=secrets.token_hex(32))
        _on_stop_signals(signal.default_int_handler)
        import ray
        from ray import serve

        logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.WARNING)
        try:
            ray.init(
                address="local",
                include_dashboard=False,
                object_store_memory=512 * 2**20,
                logging_level=logging.ERROR,
                _temp_dir=tmp,
            )
            _on_stop_signals(signal.default_int_handler)  # Ray has just replaced SIGTERM's.
            serve.start(
                http_options={"host": host, "port": port}, logging_config=logging_config(False)
            )
            yield {"HOME": home}
        finally:
            _on_stop_signals(signal.SIG_IGN)
            started = psutil.Process().children(recursive=True)
            try:
                # This lets requests drain and the learner put its task back.
                for application in serve.status().applications if ray.is_initialized() else ():
                    serve.delete(application)
                ray.shutdown()
            finally:
                _kill(started + psutil.Process().children(recursive=True))
                os.environ["HOME"] = home


def _on_stop_signals(handler: Callable[[int, FrameType | None], object] | int) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, handler)


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=2)
