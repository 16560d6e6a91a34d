from coen_serving.http.auth import _check_local


def test_without_keys_another_machine_cannot_pass_for_localhost():
    scope = {"headers": [(b"host", b"localhost:8000")]}
    assert _check_local({**scope, "client": ("127.0.0.1", 1)}) is None
    assert _check_local({**scope, "client": ("192.0.2.1", 1)}).status_code == 403
