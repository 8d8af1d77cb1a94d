"""A MinIO server of the tests' own, on loopback."""

import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from obstore.store import S3Store

from tests.support.programs import free_port, require

BUCKET = "threadkeep"
_KEY, _SECRET = "threadkeep-tests", "a secret of the tests"


class MinIo:
    def __init__(self, port):
        self.port = port

    def variables(self, port=None):
        """With keys and an endpoint of its own, the client looks for them nowhere else."""
        endpoint = f"http://127.0.0.1:{port or self.port}"
        return {
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ALLOW_HTTP": "true",
        }

    def store(self, url):
        return S3Store.from_url(
            url,
            access_key_id=_KEY,
            secret_access_key=_SECRET,
            endpoint=f"http://127.0.0.1:{self.port}",
            client_options={"allow_http": True},
        )

    def is_ready(self):
        url = f"http://127.0.0.1:{self.port}/minio/health/cluster"
        try:
            with build_opener(ProxyHandler({})).open(url):
                return True
        except HTTPError as answer:
            answer.close()
        except OSError:
            pass
        return False


@contextmanager
def own_minio():
    server, program = MinIo(free_port()), require("minio")
    with tempfile.TemporaryDirectory(prefix="threadkeep-minio-") as folder:
        Path(folder, "data", BUCKET).mkdir(parents=True)
        variables = {"MINIO_ROOT_USER": _KEY, "MINIO_ROOT_PASSWORD": _SECRET, "HOME": folder}
        variables |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "PATH": os.environ["PATH"]}
        address = f"127.0.0.1:{server.port}"
        command = [program, "server", "--quiet", "--address", address, f"{folder}/data"]
        process = subprocess.Popen(command, env=variables)
        try:
            while not server.is_ready():
                assert process.poll() is None, "MinIO did not start"
                time.sleep(0.05)
            yield server
        finally:
            process.kill()
            process.wait()
