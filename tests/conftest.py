import os

import pytest

import harness


def pytest_addoption(parser):
    parser.addoption(
        "--between-nodes",
        action="store_true",
        help="run the tests that have several PEs with those in several virtual nodes",
    )


def pytest_configure(config):
    # Inside an allocation, pgasrun would spread the tests' jobs over its hosts.
    for name in [name for name in os.environ if name.startswith(("SLURM_", "PBS_"))]:
        del os.environ[name]
    # Without bytecode, compiling would be most of the time of every job.
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ["PYTHONPYCACHEPREFIX"] = str(harness.ROOT / "build/bytecode")
    harness.between_nodes = config.getoption("between_nodes")


def pytest_collection_modifyitems(config, items):
    """The tests that would run just as they do on one node are not run a second time."""

    def differs(item):
        if item.get_closest_marker("between_nodes"):
            return True
        if "layout" in item.fixturenames:
            return item.callspec.params["layout"] in harness.NODES_FOR
        names = item.function.__code__.co_names
        return not {"run_program", "succeeds", "options_for", "isx"}.isdisjoint(names)

    def runs(item):
        return (
            differs(item) if harness.between_nodes else not item.get_closest_marker("between_nodes")
        )

    config.hook.pytest_deselected(items=[item for item in items if not runs(item)])
    items[:] = filter(runs, items)


@pytest.fixture(scope="session", autouse=True)
def _dismiss_crews():
    yield
    while harness.crews:
        harness.crews.popitem()[1].dismiss()
