"""A real S3 server on loopback: SeaweedFS, whose `weed` must be on the PATH."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from benchmarks.harness import free_port, wait_until

BUCKET = "coen"


@contextmanager
def s3_server() -> Iterator[subprocess.Popen[bytes]]:
    """Inside, the environment points boto3 at the server, where the bucket `coen` exists."""
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, environment):
        options = {
            **ports,
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "s3": "true",
            "s3.port.iceberg": 0,
        }
        command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
        with Path(folder, "log").open("wb") as log:
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            wait_until(_bucket_takes_writes)
            yield process
        finally:
            process.kill()
            process.wait()


def _bucket_takes_writes() -> bool:
    s3 = boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}))
    with suppress(BotoCoreError, ClientError):
        if not s3.list_buckets().get("Buckets"):
            s3.create_bucket(Bucket=BUCKET)
        s3.put_object(Bucket=BUCKET, Key="ready", Body=b"x" * 4096)
        return True
    return False
