"""A real S3-compatible server on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pyarrow import fs

WEED = shutil.which("weed", path=f"{Path(sys.prefix, 'seaweedfs/bin')}{os.pathsep}{os.environ['PATH']}")
KEY, SECRET = "test-key", "test-secret-value"


@contextmanager
def seaweedfs(folder):
    """Yields the environment that reaches it. It has one bucket, named `bucket`."""
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    with ExitStack() as held:
        ports = [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in names]
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    options = dict(zip(names, ports, strict=True)) | {
        "ip": "127.0.0.1",
        "dir": folder,
        "s3.config": "s3.json",
    }
    options |= {"s3.port.iceberg": 0, "master.volumeSizeLimitMB": 64, "master.electionTimeout": "1s"}
    command = [WEED, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    endpoint = f"http://127.0.0.1:{ports[0]}"
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            _make_bucket(endpoint)
            yield {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ACCESS_KEY_ID": KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET,
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        finally:
            server.kill()


def _make_bucket(endpoint):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    reach = {"access_key": KEY, "secret_key": SECRET, "region": "us-east-1", "endpoint_override": endpoint}
    files = fs.S3FileSystem(
        **reach, allow_bucket_creation=True, retry_strategy=fs.AwsStandardS3RetryStrategy(1)
    )
    deadline = time.monotonic() + 90
    while True:
        try:
            return files.create_dir("bucket/ready")
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
