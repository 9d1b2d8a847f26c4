import pytest

import harness


@pytest.fixture(scope="session", autouse=True)
def _dismiss_crews():
    yield
    while harness.crews:
        harness.crews.popitem()[1].dismiss()
