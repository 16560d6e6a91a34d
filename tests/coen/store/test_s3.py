"""What is particular to S3, on a real server. Hooks in the client stand in for other servers."""

import os
import ssl
import time
import uuid
from functools import partial

import boto3
import pytest
from botocore.awsrequest import AWSResponse
from botocore.response import StreamingBody
from urllib3 import HTTPResponse
from urllib3.exceptions import SSLError

from benchmarks.fault_proxy import fault_proxy
from benchmarks.s3_server import BUCKET
from coen import Edit, Model
from coen.errors import ConflictError, InvalidInputError, UnavailableError
from coen.store import open_storage
from coen.store import s3 as s3_module
from coen.store.lease import Lease
from tests.samples import digits

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("s3")]


@pytest.fixture
def storage():
    return open_storage(f"s3://{BUCKET}/{uuid.uuid4().hex}")


def answer_with(storage, operation, status, code, times):
    """The next requests get an error, and do not reach the server."""
    left, body = iter(range(times)), f"<Error><Code>{code}</Code></Error>".encode()

    def refuse(request, **_):
        if next(left, None) is None:
            return None
        response = AWSResponse(request.url, status, {}, HTTPResponse())
        response._content = body
        return response

    storage._client.meta.events.register(f"before-send.s3.{operation}", refuse)


@pytest.mark.parametrize("error", [SSLError("bad record mac"), ssl.SSLError("decryption failed")])
def test_any_error_in_a_body_is_an_outage(storage, monkeypatch, error):
    def broken(*_):
        raise error

    storage.write("key", b"x")
    monkeypatch.setattr(StreamingBody, "read", broken)
    for read in (storage.read, storage.open):
        with pytest.raises(UnavailableError):
            read("key")


def test_a_write_waits_for_no_100_continue(storage):
    """botocore never returns from one that is cut short."""
    sent = []
    storage._client.meta.events.register(
        "before-send.s3", lambda request, **_: sent.append(request.headers)
    )
    storage.write("key", b"x")
    assert {"Expect" in headers for headers in sent} == {False}


def test_a_409_is_tried_again_and_is_no_lost_race(storage):
    assert storage.swap("key", None, b"1")
    answer_with(storage, "PutObject", 409, "ConditionalRequestConflict", times=3)
    assert (storage.swap("key", b"1", b"2"), storage.read("key")) == (True, b"2")


def test_a_store_that_ignores_conditions_is_refused_before_anything_is_swapped(storage):
    def unconditional(params, **_):
        params.pop("IfMatch", None), params.pop("IfNoneMatch", None)

    storage._client.meta.events.register("before-parameter-build.s3.PutObject", unconditional)
    with pytest.raises(InvalidInputError, match="does not honour conditional writes"):
        storage.swap("key", None, b"1")
    assert storage.read("key") is None


def test_work_under_a_lock_stops_once_the_lock_is_lost(storage, monkeypatch):
    monkeypatch.setattr(s3_module, "Lease", partial(Lease, seconds=1))
    storage.write("kept", b"x")
    with storage.exclusive("n"):
        open_storage(storage.location).write("locks/n", b"a rival's")
        time.sleep(1)
        with pytest.raises(UnavailableError, match="lapsed"):
            storage.delete("kept")
    assert (storage.read("kept"), storage.read("locks/n")) == (b"x", b"a rival's")


def test_a_download_that_is_cut_is_an_outage_and_never_a_short_file(storage, monkeypatch):
    storage.write("upload", os.urandom(2**22))
    with fault_proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        proxy.fault = "cut"
        with pytest.raises(UnavailableError):
            open_storage(storage.location).open("upload")


def test_a_purge_of_a_versioned_bucket_leaves_no_old_object_or_says_why(backbone):
    def stored_bytes():
        versions = s3.list_object_versions(Bucket=bucket)["Versions"]
        objects = (
            s3.get_object(Bucket=bucket, Key=x["Key"], VersionId=x["VersionId"]) for x in versions
        )
        return b"".join(x["Body"].read() for x in objects)

    s3, bucket = boto3.Session().client("s3"), f"versioned-{uuid.uuid4().hex[:8]}"
    s3.create_bucket(Bucket=bucket)
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    model = Model(f"s3://{bucket}/store", backbone=backbone)
    model.learn((image.data, image.label) for image in digits("01", 3))
    model.edit(Edit(drop_images=[secret := model.images()[0].sha256]))

    answer_with(model.store.storage, "ListObjectVersions", 403, "AccessDenied", times=1)
    with pytest.raises(ConflictError, match=r"still there.*s3:DeleteObjectVersion"):
        model.purge()
    assert secret.encode() in stored_bytes()
    model.purge()
    assert secret.encode() not in stored_bytes()
    assert model.classify(digits("1", 1)[0].data)[0].label == "1"
