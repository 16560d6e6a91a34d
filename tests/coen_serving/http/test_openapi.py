import subprocess

import pytest

from benchmarks.two_nodes import tool

pytestmark = pytest.mark.slow


def test_no_generated_request_gets_a_5xx(server, taught, tmp_path):
    # Mostly on a model that exists, since any other gets no further than a 404.
    # A conversion to ONNX would outlast the fuzzer's patience, and has tests of its own.
    export = 'include-path = "/v1/models/{model}/versions/{version}/export"'
    (tmp_path / "schemathesis.toml").write_text(
        f'[parameters]\n"path.model" = "{taught.model}"\n'
        f'[[operations]]\n{export}\nparameters = {{ "query.format" = "coen" }}'
    )
    command = [tool("schemathesis"), "run", f"{server.url}/openapi.json", "--seed=0"]
    command += ["--checks=not_a_server_error,response_schema_conformance", "--max-examples=15"]
    command += [
        "--phases=examples,fuzzing",
        "--request-timeout=120",
        "--exclude-name=DELETE /v1/models/{model}",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout
