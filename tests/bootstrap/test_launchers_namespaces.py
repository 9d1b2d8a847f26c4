"""The two test hosts are apart, reach each other, and leave nothing behind."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import TESTS
from namespaces import two_hosts, wait_for

pytestmark = pytest.mark.cluster


def test_each_host_logs_in_to_the_other_and_has_no_other_way_out():
    with two_hosts() as cluster:
        for here, there in (cluster.hosts, reversed(cluster.hosts)):
            assert here.run("hostname").stdout == f"{here.name}\n"
            assert here.run("pwd").stdout == f"{os.getcwd()}\n"
            assert here.run(*cluster.ssh, there.address, "hostname").stdout == f"{there.name}\n"
            interfaces = here.run(cluster.rsh, there.name, "ls /sys/class/net")
            assert (interfaces.stdout.split(), interfaces.stderr) == (["lo", cluster.interface], "")
            assert len(here.run("ip", "route").stdout.splitlines()) == 1


def survivors(pids):
    def is_alive(pid):
        try:
            return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
        except OSError:
            return False

    return [pid for pid in pids if is_alive(pid)]


def test_a_failure_leaves_nothing_behind_not_even_a_daemon():
    with pytest.raises(KeyError), two_hosts() as cluster:  # noqa: PT012
        far = cluster.hosts[1]
        cluster.run(cluster.rsh, far.name, "setsid -f sleep 999 >/dev/null 2>&1", check=True)
        wait_for(lambda: "sleep 999 " in far.processes().values(), far.processes)
        pids = [pid for host in cluster.hosts for pid in host.processes()]
        raise KeyError
    assert survivors(pids) == []
    assert not cluster.folder.exists()


def test_the_hosts_go_when_their_maker_is_killed(tmp_path):
    code = """if True:
        import namespaces
        with namespaces.two_hosts() as cluster:
            print(*(pid for host in cluster.hosts for pid in host.processes()), flush=True)
            input()
    """
    with subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=TESTS,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as maker:
        pids = [int(word) for word in maker.stdout.readline().split()]
        assert survivors(pids)
        maker.kill()
    wait_for(lambda: not survivors(pids), lambda: survivors(pids))
