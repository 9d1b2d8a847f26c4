"""Whole programs across two hosts, through a real sshd and under each launcher."""

import json
import sys

import pytest

from harness import PGASRUN, ROOT, program
from launchers import NAMES, Launchers
from namespaces import two_hosts

pytestmark = pytest.mark.cluster
ISX = ["-m", "pgas.bench.isx", "--keys", 2**20, "--json"]
WHERE = program("""
    async def main(world):
        nodes = await world.collect_objects((os.uname().nodename, world.node.n_pes))
        world.my_pe or print(nodes, sys.argv[1:])
""")


@pytest.fixture(scope="module")
def cluster():
    with two_hosts() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def launchers(cluster):
    return Launchers(cluster)


def pgasrun(cluster, *arguments, **options):
    return cluster.run(*PGASRUN, "--rsh", cluster.rsh, *arguments, **options)


def assert_sorted(job, n_pes):
    assert job.returncode == 0, job.stderr
    result = json.loads(job.stdout)
    assert (result["verified"], result["n_pes"], sum(result["received"])) == (True, n_pes, 2**20)


@pytest.mark.parametrize("ucx", ["system", "wheel"])
@pytest.mark.parametrize("choice", [[], ["--interface", "pgas0", "--bind-to", "core"]])
def test_isx_through_ssh(cluster, ucx, choice):
    job = pgasrun(cluster, "-H", "alpha:1,beta:3", *choice, *ISX, env={"PGAS_UCX": ucx})
    assert_sorted(job, 4)
    assert job.stderr == ""


@pytest.mark.parametrize("ucx", ["system", "wheel"])
@pytest.mark.parametrize("name", NAMES)
def test_isx_under_other_launchers(launchers, name, ucx):
    command = [*launchers.command(name, 4, n_hosts=2), "env", f"PGAS_UCX={ucx}", sys.executable]
    assert_sorted(launchers.cluster.run(*command, *ISX), 4)


@pytest.mark.parametrize("example", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_examples_on_pes_that_alternate_between_hosts(launchers, example):
    command = [*launchers.command("hydra", 3, n_hosts=2), sys.executable]
    job = launchers.cluster.run(*command, ROOT / "examples" / example)
    assert (job.returncode, job.stderr) == (0, "")


def test_hosts_are_nodes_and_arguments_arrive_unchanged(cluster):
    arguments = ["a b", "$HOME", "'\"", "", "`id`\n"]
    job = pgasrun(cluster, "-H", "beta:2,alpha", "-c", WHERE, *arguments)
    assert job.stdout == f"{[('beta', 2), ('beta', 2), ('alpha', 1)]} {arguments}\n"


def test_pgasrun_finds_the_hosts_of_a_slurm_allocation(launchers):
    salloc = [*launchers.slurm, "salloc", "--quiet", "-N", 2, "--ntasks-per-node", 1]
    job = launchers.cluster.run(*salloc, *PGASRUN, "--rsh", launchers.cluster.rsh, "-c", WHERE)
    assert job.stdout == "[('alpha', 1), ('beta', 1)] []\n"


def test_an_unreachable_host_is_named_in_one_line(cluster):
    nobody = cluster.hosts[0].address.rpartition(".")[0] + ".9"
    job = pgasrun(cluster, "-H", f"beta,{nobody}", "true")
    [line] = job.stderr.splitlines()
    assert (job.returncode, nobody in line) == (1, True)


@pytest.mark.parametrize(
    ("interface", "message"),
    [("eth9", "no network interface 'eth9', only lo"), ("lo", "--interface")],
)
def test_an_interface_that_leads_nowhere_is_an_error(cluster, interface, message):
    job = pgasrun(cluster, "-H", "alpha,beta", "--interface", interface, "-c", WHERE)
    assert job.returncode == 1
    assert message in job.stderr[job.stderr.index("pgasrun: PE") :]
