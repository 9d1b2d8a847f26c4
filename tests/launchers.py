"""Other people's launchers, as commands for the first host of `namespaces.two_hosts`."""

import re
import sys

from harness import ROOT, program
from slurm import start_slurm

OPEN_MPI_5 = ROOT / ".venv/open-mpi-5"  # `make test-cluster` installs it, with mpi4py
NAMES = ["hydra", "open-mpi-4", "open-mpi-5", "srun-pmi2", "srun-pmix"]
# Open MPI says this when its ssh has been quicker than itself.
_HARMLESS_RACE = re.compile(r".*plm:[rs]sh: Warning: setpgid.*\n")


class Launchers:
    def __init__(self, cluster):
        self.cluster = cluster
        self.slurm = start_slurm(cluster)

    def command(self, name, n_pes, n_hosts=1):
        """The words before the program. The PEs are dealt to the hosts in turn."""
        names, rsh = self.cluster.names[:n_hosts], self.cluster.rsh
        slots = ",".join(f"{host}:{n_pes}" for host in names)
        mpirun = ["--allow-run-as-root", "-H", slots, "--map-by", "node", "--bind-to", "none"]
        srun = [*self.slurm, "srun", "--nodelist", ",".join(names), "--distribution=cyclic"]
        words = {
            "hydra": [
                *("mpiexec.hydra", "-hosts", ",".join(names)),
                *("-launcher", "ssh", "-launcher-exec", rsh),
            ],
            "open-mpi-4": ["mpirun.openmpi", *mpirun, "--mca", "plm_rsh_agent", rsh],
            "open-mpi-5": [OPEN_MPI_5 / "bin/mpirun", *mpirun, "--prtemca", "plm_ssh_agent", rsh],
            "srun-pmi2": [*srun, "--mpi=pmi2"],
            "srun-pmix": [*srun, "--mpi=pmix"],
            "srun-none": [*srun, "--mpi=none"],
        }
        return [*words[name], "-n", n_pes]

    def run(self, name, n_pes, source, *, n_hosts=1, options=(), env=None):
        """As `harness.run_program`. Output is buffered, as it is for users."""
        # In a file, since some launchers pass arguments through a shell.
        script = self.cluster.folder / "program.py"
        script.write_text(program(source))
        command = [*self.command(name, n_pes, n_hosts), *options, sys.executable, script]
        job = self.cluster.run(*command, env={"PYTHONUNBUFFERED": "", **(env or {})})
        job.stderr = _HARMLESS_RACE.sub("", job.stderr)
        return job
