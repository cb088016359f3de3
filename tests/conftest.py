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
