"""Jobs on two hosts under a PMIx server that is like Slurm's, on each version of libpmix."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import ROOT, program
from launchers import OPEN_MPI_5
from namespaces import two_hosts

pytestmark = pytest.mark.cluster

SERVER = Path(__file__).with_name("slurm_pmix_server.py")
LIBRARIES = {
    "libpmix_4": "libpmix.so.2",
    "libpmix_5": OPEN_MPI_5 / "lib/openmpi/libpmix.so.2",
    "libpmix_6": ROOT / ".venv/libpmix-6/lib/libpmix.so.2",  # `make test-cluster` installs it
}
RING = """
    async def main(world):
        a = await world.zeros((), int)
        await a.put(world.my_pe, (world.my_pe + 1) % world.n_pes)
        await world.barrier()
        os.write(1, f"{world.my_pe} {a.local} {world.node.n_pes}\\n".encode())
"""


@pytest.fixture(scope="module")
def cluster():
    with two_hosts() as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("library", "inherited"),
    [*((library, "") for library in LIBRARIES), ("libpmix_5", "OMPI_COMM_WORLD_SIZE=1")],
)
def test_two_nodes_are_not_taken_for_one(cluster, library, inherited, tmp_path):
    for node in "01":
        os.mkfifo(tmp_path / node)
    server = [sys.executable, SERVER, LIBRARIES[library], tmp_path, ",".join(cluster.names)]
    command = [*server, "env", *inherited.split(), sys.executable, "-c", program(RING)]
    with ThreadPoolExecutor() as pool:
        jobs = list(pool.map(lambda host: host.run(*command), cluster.hosts))
    for job, expected in zip(jobs, [["0 3 2", "2 1 2"], ["1 0 2", "3 2 2"]], strict=True):
        assert (job.returncode, job.stderr) == (0, "")
        version, *lines = job.stdout.splitlines()
        assert version.startswith(f"OpenPMIx {library[-1]}.")
        assert sorted(lines) == expected
