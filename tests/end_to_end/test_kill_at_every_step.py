import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def test_an_accepted_task_finishes_once_wherever_its_process_is_killed(tmp_path, backbone):
    command = [sys.executable, "-m", "tests.end_to_end.kill_at_every_step", tmp_path]
    tasks_after = subprocess.check_output(command, text=True, timeout=600).split()
    # Its upload, mark and record are written first. From then on the task is accepted.
    assert tasks_after[:3] == ["1"] * 3
    assert set(tasks_after[3:]) == {"2"}
    assert len(tasks_after) > 20
