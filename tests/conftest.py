import pytest

import harness


def pytest_addoption(parser):
    parser.addoption(
        "--between-nodes",
        action="store_true",
        help="run the tests that have several PEs with those in several virtual nodes",
    )


def pytest_configure(config):
    harness.between_nodes = config.getoption("between_nodes")


def pytest_collection_modifyitems(config, items):
    """The tests that would run just as they do on one node are not run a second time."""

    def differs(item):
        if "layout" in item.fixturenames:
            return item.callspec.params["layout"] in harness.NODES_FOR
        names = item.function.__code__.co_names
        return not {"run_program", "succeeds", "options_for"}.isdisjoint(names)

    if harness.between_nodes:
        config.hook.pytest_deselected(items=[item for item in items if not differs(item)])
        items[:] = filter(differs, items)


@pytest.fixture(scope="session", autouse=True)
def _dismiss_crews():
    yield
    while harness.crews:
        harness.crews.popitem()[1].dismiss()
