from prometheus_client.parser import text_string_to_metric_families

from tests.samples import data_of, digits, patches


def test_metrics_follow_requests_versions_and_tasks(http, taught):
    def read(name, **labels):
        families = text_string_to_metric_families(http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    requests = read("coen_requests_total", route="classify", status="200")
    batched = read("coen_batch_size_sum")
    taught.classify(data_of(digits("01", 1) + patches(["petals"], 1)))
    assert read("coen_requests_total", route="classify", status="200") == requests + 1
    assert read("coen_request_seconds_sum", route="classify") > 0
    assert read("coen_batch_size_sum") == batched + 3
    own = {"model": taught.model}
    assert [read("coen_images_total", unknown=x, **own) for x in ("false", "true")] == [2, 1]
    assert read("coen_active_version", **own) == read("coen_tasks", state="succeeded", **own) == 1
    assert read("coen_task_seconds_sum", **own) > 0
