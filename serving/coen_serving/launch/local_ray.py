"""A private Ray on this machine that stays off the network and leaves nothing behind.

Ray reads most of its settings as it is imported, so nothing may import it before `local_ray`.
"""

import atexit
import logging
import os
import secrets
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from types import FrameType

import psutil

from coen_serving.proxy import HOME_VARIABLE
from coen_serving.telemetry.logs import logging_config

STOP_SECONDS = 22
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_SAFETY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what keeps Ray's ports on loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Each replica opens one gRPC port on all interfaces, and only the token guards it.
    "RAY_AUTH_MODE": "token",
    # The proxy turns this into SO_REUSEADDR alone.
    "SERVE_SOCKET_REUSE_PORT_ENABLED": "1",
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
        os.environ.update(
            {"HOME": tmp, HOME_VARIABLE: home, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        )
        _on_stop_signals(signal.default_int_handler)
        import ray
        from ray import serve

        logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.WARNING)
        try:
            # Ray would have its workers import from the folder that it is started in.
            with chdir(tmp), _stop_signals_blocked():
                ray.init(
                    address="local",
                    include_dashboard=False,
                    object_store_memory=512 * 2**20,
                    logging_level=logging.ERROR,
                    _temp_dir=tmp,
                )
                _on_stop_signals(signal.default_int_handler)  # Ray has just replaced SIGTERM's.
            os.environ["HOME"] = home
            serve.start(
                http_options={"host": host, "port": port}, logging_config=logging_config(False)
            )
            yield {"HOME": home}
        finally:
            _on_stop_signals(signal.SIG_IGN)
            started = psutil.Process().children(recursive=True)
            # With a dead Ray, each of its calls would wait a minute.
            (stopping := threading.Thread(target=_stop, daemon=True)).start()
            stopping.join(STOP_SECONDS)
            _kill(started + psutil.Process().children(recursive=True))
            os.environ["HOME"] = home
            if stopping.is_alive():
                atexit.register(os._exit, 1)  # It runs before Ray's handler, which would wait too.


def _stop() -> None:
    """Lets requests drain, and the learner put its task back."""
    import ray
    from ray import serve

    for application in serve.status().applications if ray.is_initialized() else ():
        serve.delete(application)
    ray.shutdown()


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """Processes that start inside stay deaf to them, and are stopped in order by this one.

    systemd signals every process at once. Ray's would die under the requests and the task.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _on_stop_signals(handler: Callable[[int, FrameType | None], object] | int) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, handler)


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=2)
