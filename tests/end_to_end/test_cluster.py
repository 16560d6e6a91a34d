import os
import subprocess
import sys

import pytest

from tests.samples import TINY, as_files, digits, require, write_folder

pytestmark = pytest.mark.slow

LOOPBACK_ONLY = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && "$@"',
    "-",
]


def test_two_nodes_and_s3_through_learning_rollbacks_scaling_and_a_dead_node(tmp_path, backbone):
    require(*LOOPBACK_ONLY, "weed", "version")
    write_folder(tmp_path / "train", as_files(digits("012345", 5)))
    write_folder(tmp_path / "test", as_files(digits("012", 1, start=50)))
    command = [sys.executable, "-m", "benchmarks.cluster", tmp_path, "--backbone", TINY]
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "TYPER_STANDARD_TRACEBACK": "1"}
    done = subprocess.run(
        [*LOOPBACK_ONLY, *command], env=offline, capture_output=True, text=True, timeout=900
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert "0 failed, 0 stale, 0 changed" in done.stdout
