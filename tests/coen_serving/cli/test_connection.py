import io

import pytest

from benchmarks.harness import Labelled, as_tar
from coen_client import ClientError
from coen_serving.cli.connection import Connection
from tests.samples import digits


def test_ctrl_c_cancels_the_task_that_is_being_followed(client):
    def interrupted(on_progress):
        on_progress(client.submit(as_tar(digits("0123", 60))))
        raise KeyboardInterrupt

    with pytest.raises(ClientError, match="cancelled"):
        Connection(client, as_json=True).follow(interrupted, activate=True)
    assert [task.state for task in client.tasks()] == ["cancelled"]


@pytest.mark.parametrize(("typed", "meant"), [("\n", ("zero", False)), ("n\ny\n", ("zreo", True))])
def test_a_terminal_is_asked_about_a_likely_typo(client, monkeypatch, typed, meant):
    client.learn(as_tar(Labelled("zero", image.data) for image in digits("0", 1)))
    monkeypatch.setattr("sys.stdin", terminal := io.StringIO(typed))
    terminal.isatty = lambda: True
    assert Connection(client, as_json=False).spelling("zreo", is_meant=False) == meant
