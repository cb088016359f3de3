import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=15, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    """Real scans, in labelled/ and formats/. They are not ours to ship."""
    folder = os.environ.get("ADASLIC_TEST_DATA")
    if not folder:
        pytest.skip("ADASLIC_TEST_DATA does not name a folder of real scans")
    return Path(folder)


@pytest.fixture
def s3(monkeypatch):
    """The `storage_options` of an S3 server on this machine, which has the empty bucket s3://bucket."""
    import fsspec
    from moto.server import ThreadedMotoServer

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {"key": "a", "secret": "b", "endpoint_url": "http://{}:{}".format(*server.get_host_and_port())}
    files = fsspec.filesystem("s3", **options)
    files.mkdir("bucket")
    yield options
    for key in files.find("bucket"):  # moto's servers share their state
        files.rm_file(key)
    files.rmdir("bucket")
    server.stop()
