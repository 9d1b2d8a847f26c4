"""The formulas of docs/clusters.md, against counts."""

import functools
import json
import math
import tracemalloc

import pytest

from harness import run_program
from pgas._bootstrap.placement import Members, Placement
from pgas._collectives import leaders

COUNTING = """
    import collections, json
    from pgas._binding import lib
    from pgas._bootstrap.links.pgasrun_link import PgasrunLink

    asked, tell = collections.Counter(), PgasrunLink._tell
    PgasrunLink._tell = lambda link, verb, **more: (asked.update([verb]), tell(link, verb, **more))

    async def main(world):
        at_start = dict(asked)
        for _ in range(10):
            await world.barrier()
        counts = lib.pgas_net_counts(world._runtime.network.core)
        [private] = [x.split()[1] for x in open("/proc/self/status") if "RssAnon" in x]
        print(json.dumps({
            "leads": world.node.my_pe == 0, "private_kib": int(private), **at_start,
            "connections": counts.connections, "letters": counts.letters_sent / 10,
        }))
"""


@functools.cache
def count(layout):
    job = run_program(layout, COUNTING)
    assert (job.returncode, job.stderr) == (0, "")
    return [json.loads(line) for line in job.stdout.splitlines()]


@pytest.mark.parametrize("n_nodes", [2, 3, 7, pytest.param(64, marks=pytest.mark.heavy)])
def test_what_a_pe_needs_grows_with_the_logarithm_of_the_nodes(n_nodes):
    pes = count("+".join(["3", *["1"] * (n_nodes - 1)]))
    steps, surplus = math.floor(math.log2(n_nodes)), n_nodes & n_nodes - 1 > 0
    for pe in pes:
        assert (pe["hosts"], pe["barrier"]) == (1, 2)
        if pe["leads"]:
            assert pe["put"] <= 4
            assert pe["get"] <= 2 + 2 * math.ceil(math.log2(n_nodes))
        else:
            assert (pe["put"], pe["get"], pe["connections"], pe["letters"]) == (1, 4, 0, 0)
    assert max(pe["connections"] for pe in pes) == steps + surplus
    assert max(pe["letters"] for pe in pes) == steps + surplus
    smallest = max(pe["private_kib"] for pe in count("1+1"))
    assert max(pe["private_kib"] for pe in pes) < smallest + 4096


def test_the_tables_of_100_000_pes_are_small():
    hosts = [pe // 100 for pe in range(100_000)]
    leaders.hops_for(Members(Placement(0, [0, 1]), range(2)))  # NumPy imports some parts late
    tracemalloc.start()
    try:
        world = Members(Placement(0, hosts), range(len(hosts)))
        hops = leaders.hops_for(world)
        nbytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(hops) == 9 + 2
    assert nbytes < 13 * len(hosts)
