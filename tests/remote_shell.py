"""Several hosts, all of them this machine behind a stand-in for ssh."""

import contextlib
import signal
import subprocess

from harness import PGASRUN, launch

# Like sshd, it starts afresh in a home directory, and hands the words to a shell. The agent is a
# process of its own, which outlives it.
RSH = """#!/bin/sh
host=$1; shift
cd "$(dirname "$0")"
env -i PATH=/usr/bin:/bin HOST="$host" RSH_PID=$$ sh -c "[ ! -f $host.rc ] || . ./$host.rc; exec $*"
exit $?
"""


class Cluster:
    def __init__(self, home):
        self.home = home
        self.rsh = home / "rsh"
        home.mkdir()
        self.rsh.write_text(RSH)
        self.rsh.chmod(0o755)

    def on_login(self, host, script):
        (self.home / f"{host}.rc").write_text(script)

    def options(self, hosts):
        return ["--rsh", str(self.rsh), "-H", hosts]

    def launch(self, hosts, *arguments, **options):
        return launch(*self.options(hosts), *arguments, **options)

    @contextlib.contextmanager
    def start(self, hosts, *arguments):
        with subprocess.Popen(
            [*PGASRUN, *self.options(hosts), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as job:
            try:
                yield job
            finally:
                job.kill()
