import subprocess
import sys

import pytest

from tests.samples import require


@pytest.mark.slow
def test_a_short_soak_breaks_no_promise():
    require("weed", "version")
    command = [sys.executable, "-m", "benchmarks.soak", "--minutes", "1.25"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert "No promise was broken." in done.stdout, done.stdout + done.stderr
    assert "current answers" in done.stdout
