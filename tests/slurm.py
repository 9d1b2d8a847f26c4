"""A throw-away Slurm on the hosts of `namespaces.two_hosts`, which goes when they go."""

import os

from namespaces import TMPDIR, wait_for

CPUS_PER_HOST = 4
_CONTROLLER_PORT, _NODE_PORT = 6817, 6818


def start_slurm(cluster):
    """Gives the words to put before `srun` or `sbatch`."""
    folder, names = cluster.folder, ",".join(cluster.names)
    config = folder / "slurm.conf"
    config.write_text(f"""
        ClusterName=pgas
        SlurmctldHost={cluster.names[0]}
        SlurmctldPort={_CONTROLLER_PORT}
        SlurmdPort={_NODE_PORT}
        SlurmUser=root
        StateSaveLocation=/run/slurmctld
        SlurmdSpoolDir=/run/slurmd
        TmpFS={TMPDIR}
        MailProg=/bin/true
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SchedulerParameters=batch_sched_delay=0
        SlurmdParameters=config_overrides
        NodeName={names} CPUs={CPUS_PER_HOST}
        PartitionName=all Nodes={names} Default=YES
    """)
    # With no cgroups in sight, slurmd cannot tell which version it is not going to use.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    key = folder / "munge.key"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))

    for host in cluster.hosts:
        _start_munge(host, key)
    _start(cluster.hosts[0], "slurmctld", config, _CONTROLLER_PORT)
    for host in cluster.hosts:
        _start(host, "slurmd", config, _NODE_PORT)

    prefix = ["env", f"SLURM_CONF={config}"]

    def states():
        return cluster.run(*prefix, "sinfo", "--noheader", "--format=%T").stdout

    wait_for(lambda: states() == "idle\n", states)
    return prefix


def _start_munge(host, key):
    host.run("mkdir", "/run/munge", check=True)
    host.start_daemon(
        *("/usr/sbin/munged", "--foreground", f"--key-file={key}", "--seed-file=/run/munge/seed"),
        is_ready=lambda: host.run("munge", "--no-input").returncode == 0,
    )


def _start(host, daemon, config, port):
    host.run("mkdir", f"/run/{daemon}", check=True)
    command = [f"/usr/sbin/{daemon}", "-D", "-f", config]
    host.start_daemon(*command, is_ready=lambda: host.listens_on(port))
