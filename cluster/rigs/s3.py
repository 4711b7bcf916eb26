"""moto's S3 server, on loopback or on one of the test hosts."""

import os
import re
import sys
from contextlib import contextmanager

from processes import Process

KEY = "AKIADUMMYKEYFORTESTS"
SECRET = "dummy/secret+for-the-tests-0123456789"
# No S3 client of the tests may look for real credentials, on the disk or on the network.
ISOLATION = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_DEFAULT_REGION": "us-east-1",
    "BOTO_CONFIG": os.devnull,
    "NO_PROXY": "*",
    "no_proxy": "*",
}


@contextmanager
def s3_server(log, host=None, *, accepts_keys=True):
    """The storage options that reach a new, empty server."""
    address = host.address if host else "127.0.0.1"
    command = [sys.executable, "-m", "moto.server", "--host", address, "--port", "0"]
    env = {} if accepts_keys else {"INITIAL_NO_AUTH_ACTION_COUNT": "0"}
    with Process(host.command(*command) if host else command, log, env=env) as server:
        started = server.wait_for(
            lambda: re.search(r"Running on (http://[\d.]+:\d+)\s", server.output), "the S3 server"
        )
        yield {"endpoint_url": started[1], "key": KEY, "secret": SECRET}
