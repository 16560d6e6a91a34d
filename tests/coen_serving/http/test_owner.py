"""Options, settings and the test set, on a real server."""

import re

import pytest

from benchmarks.harness import as_tar
from coen_client import ClientError
from tests.samples import data_of, digits


def test_every_route_refuses_an_option_that_it_lacks(http, client):
    paths = http.get("/openapi.json").json()["paths"]
    assert len(paths) > 25
    for path, methods in paths.items():
        url = re.sub(r"\{\w+\}", "1", path.replace("{model}", client.model))
        for method in methods:
            answer = http.request(method, url, params={"verison": 1})
            assert answer.status_code == 400, (method, path)
            assert "'verison'" in answer.json()["error"]
    classify = f"/v1/models/{client.model}/classify"
    assert "Did you mean 'version'" in http.post(f"{classify}?verison=1").json()["error"]
    assert "given 2 times" in http.post(f"{classify}?version=1&version=2").json()["error"]
    form = http.post(classify, files={"files": b"x"}, data={"version": "1"})
    assert "field 'version'" in form.json()["error"]
    assert http.get("/?from=a-link").status_code == 200


def test_a_test_set_and_a_precision_reach_the_next_answer(http, client):
    with pytest.raises(ClientError, match="learnt nothing"):
        client.update_settings(precision=0.9)
    client.learn(as_tar(digits("014", 5)))
    fresh = data_of(digits("01", 4, start=60))
    assert {result.accept for result in client.classify(fresh).results} == {None}
    assert client.update_settings(precision=0.9).max_drop == 0.03
    answer = client.classify(fresh)
    assert {result.accept for result in answer.results} == {False}
    assert "too little evidence" in answer.notice

    task = client.add_test_images(as_tar(digits("014", 20, start=100)))
    assert (task.kind, task.version, task.test_set.images) == ("test-set", None, 60)
    score = http.get(f"/v1/models/{client.model}/versions/1/test").json()
    assert (score["images"], score["accuracy"] > 0.8) == (60, True)
    assert any(result.accept for result in client.classify(fresh).results)
    limited = client.classify(fresh, labels=["1", "4"]).results
    assert {score.label for result in limited for score in result.top} == {"1", "4"}

    assert client.edit(drop_tasks=[task.id]).report.dropped_test_images == 60
    assert (client.test_set().images, client.test_set().dropped) == (0, 60)
    assert client.delete_test_set().dropped == client.test_set().dropped == 0
    with pytest.raises(ClientError, match="no test set"):
        client.test_score()
