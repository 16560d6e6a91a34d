import pytest

from benchmarks.harness import as_tar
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
