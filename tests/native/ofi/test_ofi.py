"""libfabric: choosing it, its providers, and what real cards demand. `make test-ofi` runs these."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import DEADLINE, HOST, TESTS, launch, options_for, program, run_program

pytestmark = pytest.mark.ofi

HELLO = "async def main(world): print(await world.reduce(1))"
BULK = "async def main(world): await (await world.zeros(1 << 20)).get(1 - world.my_pe)"


@pytest.fixture(autouse=True)
def _nothing_else_is_set(monkeypatch):
    for name in [name for name in os.environ if name.startswith("FI_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PGAS_TRANSPORT", "ofi")
    monkeypatch.setenv("PYTHONPATH", str(TESTS / "native/asan"), prepend=":")  # for its tour


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    """Gives the variables that put card.c, with some habits, between pgas and the tcp provider."""
    folder = tmp_path_factory.mktemp("card")
    source = TESTS / "native/ofi/card.c"
    build = ["cc", "-shared", "-fPIC", "-O1", "-o", folder / "libfabric.so.1", source]
    subprocess.run(build, check=True, timeout=DEADLINE)
    real = subprocess.check_output(["cc", "-print-file-name=libfabric.so.1"], text=True).strip()
    variables = {"LD_LIBRARY_PATH": str(folder), "REAL_LIBFABRIC": real}
    return lambda habits: {**variables, "FI_PROVIDER": "tcp;ofi_rxm", "CARD": habits}


def fails_with(job, message):
    assert job.returncode == 1, job.stderr
    assert message in job.stderr


# What cards demand

CARDS = {
    "like efa": "virt_addr prov_key no_wait reorder",
    "like efa-direct": "local virt_addr prov_key context small no_wait reorder busy",
    "like cxi": "endpoint short_keys reorder busy",
    "all at once": "local virt_addr prov_key endpoint context small reorder busy",
}


@pytest.mark.parametrize("habits", CARDS.values(), ids=CARDS)
def test_the_whole_core_works_on_a_demanding_card(card, habits):
    job = run_program("2+1", """
        import ctypes, tour
        tour.main()
        card = ctypes.CDLL("libfabric.so.1")
        print(*(ctypes.c_long.in_dll(card, f"card_n_{x}").value for x in ("overtaken", "refused")))
    """, env=card(habits))  # fmt: skip
    assert (job.returncode, job.stderr) == (0, "")
    overtaken, refused = zip(*map(str.split, job.stdout.splitlines()), strict=True)
    assert set(overtaken) != {"0"}
    assert set(refused) != {"0"} or "busy" not in habits


@pytest.mark.parametrize(
    ("habit", "complaint"),
    [
        ("local", "registered buffers"),
        ("virt_addr", "virtual addresses"),
        ("endpoint", "enabled regions"),
        ("small", "small messages"),
    ],
)
def test_the_card_notices_a_demand_that_is_not_met(card, habit, complaint):
    job = run_program("1+1", BULK, env=card(f"secretive {habit}"))
    assert job.returncode != 0
    assert f"the card demands {complaint}" in job.stderr


def test_small_messages_cost_no_registrations(card):
    job = run_program("1+1", """
        import ctypes
        async def main(world):
            a = await world.zeros(1000)
            for _ in range(150):
                await a.get(1 - world.my_pe)
            print(ctypes.c_long.in_dll(ctypes.CDLL("libfabric.so.1"), "card_n_registered").value)
    """, env=card("local"))  # fmt: skip
    assert [0 < int(count) < 100 for count in job.stdout.split()] == [True, True]


def test_a_read_that_fails_ends_the_job(card):
    job = run_program("1+1", BULK, env=card("wrong_keys"))
    fails_with(job, "has dropped out of the job with a broken connection (")
    assert "PGAS_PEER_TIMEOUT" not in job.stderr


@pytest.mark.parametrize(
    ("chosen", "seen"),
    [({}, "disabled 0"), ({"FI_MR_CACHE_MONITOR": "memhooks"}, "memhooks unset")],
)
def test_memory_is_watched_only_if_the_user_has_chosen_how(card, chosen, seen):
    job = run_program("1+1", """
        import ctypes
        async def main(world):
            seen = (ctypes.c_char * 32).in_dll(ctypes.CDLL("libfabric.so.1"), "card_monitor")
            print(seen.value.decode())
    """, env=card("") | chosen)  # fmt: skip
    assert job.stdout == f"{seen}\n" * 2


def test_no_pe_waits_to_hear_from_one_that_has_exited():
    """Side by side, so that a PE often exits before its network thread has had a turn."""
    arguments = ["--transport", "ofi", "--timeout", 60, "-n", 2, "--virtual-nodes", 2]
    arguments += ["-c", "import pgas; pgas.run(lambda world: None)"]
    with ThreadPoolExecutor(6) as pool:
        jobs = pool.map(lambda _: launch(*arguments, env={"PGAS_PEER_TIMEOUT": "0"}), range(6))
    assert [(job.returncode, job.stderr) for job in jobs] == [(0, "")] * 6


# The providers that need no card


@pytest.mark.parametrize("provider", ["tcp", "net", "sockets"])
def test_a_provider_stays_on_loopback_and_leaves_signals_alone(provider):
    job = run_program("2+1", """
        import re, tour
        from pathlib import Path

        def caught():
            return re.search("SigCgt:.*", Path("/proc/self/status").read_text())[0]

        with pgas.init() as world:
            asyncio.run(tour.transfers(world))
            links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
            tables = [Path("/proc/net", name) for name in ("tcp", "udp", "tcp6", "udp6")]
            rows = [x.split() for path in tables if path.exists() for x in open(path)]
            ours = {row[1].split(":")[0] for row in rows if any(f"[{row[9]}]" in x for x in links)}
            print(ours, caught())
    """, env={"FI_PROVIDER": provider})  # fmt: skip
    assert (job.returncode, job.stderr) == (0, "")
    alone = run_program(1, """
        with pgas.init():
            asyncio.run(asyncio.sleep(0))
            print(*(line for line in open("/proc/self/status") if "SigCgt" in line), end="")
    """)  # fmt: skip
    assert job.stdout == f"{{'0100007F'}} {alone.stdout}" * 3


# Refusals


def test_info_lists_the_providers():
    listing = launch("--info").stdout
    assert re.search(r"^ofi: libfabric \d+\.\d+\n(  .*\n)*  tcp\S*: on .*\blo\b", listing, re.M)
    assert "\n  shm: refused, since it does not reach other hosts" in listing


@pytest.mark.parametrize(
    ("provider", "reason"),
    [("shm", "it does not reach other hosts"), ("pigeon", "this libfabric has no such provider")],
)
def test_a_provider_is_refused_by_name(provider, reason):
    job = run_program("1+1", HELLO, env={"FI_PROVIDER": provider})
    fails_with(job, f"{provider}: refused, since {reason}")


@pytest.mark.parametrize(
    ("habit", "message"),
    [
        ("no_rma", "tcp: refused, since it cannot read remote memory"),
        ("prefix", "tcp: refused, since it asks for a mode other than"),
        ("raw", "tcp: refused, since it asks for a kind of memory registration"),
        ("tiny", "tcp: refused, since its largest message is under 256 bytes"),
        ("ancient", "(it is version 1.9, and pgas needs 1.15 or later). Install libfabric"),
        ("broken", "(tcp;ofi_rxm) on 'lo': fi_domain: Permission denied"),
    ],
)
def test_what_a_provider_lacks_is_named(card, habit, message):
    fails_with(run_program("1+1", HELLO, env=card(habit)), message)


# Choosing


@pytest.fixture
def on_hosts(tmp_path):
    """Runs two PEs that take themselves for two hosts, on loopback. Some have a card."""
    (tmp_path / "efa").mkdir()

    def run(cards, **variables):
        for pe, path in enumerate(cards):
            if path:
                (tmp_path / str(pe) / path).mkdir(parents=True)
            if path and "infiniband" in path:
                (tmp_path / str(pe) / path / "driver").symlink_to(tmp_path / "efa")
        code = program(f"""
            from pathlib import Path
            from pgas._bootstrap.transports import cards, choice
            cards._SYSFS = Path("{tmp_path}", os.environ["_PGAS_LINK"].partition(",")[0])
            load = choice.load

            def load_on_a_host(placement, n_pes):
                placement.is_virtual = False
                library = load(placement, n_pes)
                print(library.name, "libfabric" in Path("/proc/self/maps").read_text(), flush=True)
                return library

            choice.load = load_on_a_host
            async def main(world): await world.barrier()
        """)
        variables = {"PGAS_TRANSPORT": "auto", "PGAS_INTERFACE": "lo", **variables}
        return launch(*options_for("1+1"), sys.executable, "-c", code, env=variables)

    return run


EFA, SLINGSHOT = "infiniband/efa_0/device", "cxi/cxi0"


@pytest.mark.parametrize(
    ("cards", "habits", "more", "choice"),
    [
        ([EFA, SLINGSHOT], "efa", {}, r"libfabric \S+ \(efa\) True"),
        ([None, None], "efa", {}, r"UCX \S+ False"),
        ([EFA, EFA], "", {}, r"UCX \S+ True"),
        ([None, None], "", {"PGAS_UCX": "/nowhere"}, r"libfabric \S+ \(tcp;ofi_rxm\) True"),
    ],
    ids=["cards", "no cards", "no provider for the cards", "no UCX"],
)
def test_auto_takes_libfabric_for_a_card_or_for_want_of_ucx(
    on_hosts, card, cards, habits, more, choice
):
    job = on_hosts(cards, **card(habits), **more)
    assert (job.returncode, job.stderr) == (0, "")
    assert re.fullmatch(f"({choice}\n){{2}}", job.stdout)


def test_hosts_that_choose_differently_end_the_job(on_hosts, card):
    job = on_hosts([EFA, None], **card("efa"))
    fails_with(job, "--transport")
    assert re.search(r"this host has .* with UCX .*, and PE 0's has .* \(efa\)", job.stderr)


def test_an_interface_that_no_provider_has_is_named(on_hosts):
    job = on_hosts([], PGAS_TRANSPORT="ofi", PGAS_INTERFACE="lo,eth99", FI_PROVIDER="sockets")
    fails_with(job, f"with sockets, {HOST} has no network interface 'eth99', only")


def test_with_neither_library_both_remedies_are_given(card):
    variables = card("ancient") | {"PGAS_TRANSPORT": "auto", "PGAS_UCX": "/nowhere"}
    job = run_program("1+1", HELLO, env=variables)
    fails_with(job, 'pip install ".[ucx]"')
    assert "libfabric-dev" in job.stderr
