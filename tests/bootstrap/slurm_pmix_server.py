"""One of two nodes' PMIx servers, which tells its tasks what Slurm 22.05 to 24.11 does.

    python slurm_pmix_server.py LIBRARY FOLDER HOST,HOST COMMAND...

It starts this host's share of four tasks, dealt in turn. The two servers meet through the named
pipes FOLDER/0 and FOLDER/1. Its first line of output is the library's version.
"""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import cffi

from pgas._bootstrap.links.pmix_library import DECLARATIONS

N_TASKS = 4
JOB = b"slurm.pmix.7.0"
STRING, UINT16, UINT32, INFO, DATA_ARRAY, RANK = 3, 13, 14, 24, 39, 40
DONE_AT_ONCE = -157
FAILED = b"this server has failed"

ffi = cffi.FFI()
ffi.cdef(DECLARATIONS)
ffi.cdef("""
    typedef struct { uint16_t type; size_t size; void *array; } pmix_data_array_t;
    typedef void (*fenced_t)(int, const char *, size_t, void *, void *, void *);
    const char *PMIx_Get_version(void);
    int PMIx_Info_load(pmix_info_t *, const char *key, const void *data, uint16_t type);
    int PMIx_generate_regex(const char *, char **);
    int PMIx_generate_ppn(const char *, char **);
    int PMIx_server_init(void **module, pmix_info_t *, size_t);
    int PMIx_server_register_nspace(const char *, int, pmix_info_t *, size_t, void *, void *);
    int PMIx_server_register_client(const pmix_proc_t *, int, int, void *, void *, void *);
    int PMIx_server_setup_fork(const pmix_proc_t *, char ***environment);
""")

library, folder, host_list, *command = sys.argv[1:]
lib = ffi.dlopen(library, os.RTLD_NOW | os.RTLD_GLOBAL | os.RTLD_NODELETE)
hosts = host_list.split(",")
node = hosts.index(socket.gethostname())
ranks_on = [range(first, N_TASKS, 2) for first in range(2)]
inbox, outbox = (Connection(os.open(f"{folder}/{n}", os.O_RDWR)) for n in (node, 1 - node))
courier = ThreadPoolExecutor(1)
in_use = []  # buffers that the library may read later


def check(status):
    assert status in (lib.PMIX_SUCCESS, DONE_AT_ONCE), ffi.string(lib.PMIx_Error_string(status))


def infos(*entries):
    array = ffi.new("pmix_info_t[]", len(entries))
    for i, (key, kind, value) in enumerate(entries):
        if kind == DATA_ARRAY:
            data = ffi.new("pmix_data_array_t *", [INFO, len(value), value])
        elif kind == STRING:
            data = ffi.new("char[]", value.encode())
        else:
            data = ffi.new("uint16_t *" if kind == UINT16 else "uint32_t *", value)
        check(lib.PMIx_Info_load(array + i, f"pmix.{key}".encode(), data, kind))
    return array


def compressed(generate, text):
    result = ffi.new("char **")
    check(generate(text.encode(), result))
    return ffi.string(result[0]).decode()


def commas(ranks):
    return ",".join(map(str, ranks))


def about_task(rank):
    local = [(key, UINT16, rank // 2) for key in ("lrank", "nrank") if rank in ranks_on[node]]
    return infos(
        ("rank", RANK, rank),
        ("appnum", UINT32, 0),
        ("grank", UINT32, rank),
        *local,
        ("hname", STRING, hosts[rank % 2]),
        ("nodeid", UINT32, node),  # Slurm's mistake: this node's, wherever the task is
    )


def about_job():
    return infos(
        ("jobid", STRING, "7.0"),
        ("nodeid", UINT32, node),
        *(("pdata", DATA_ARRAY, about_task(rank)) for rank in range(N_TASKS)),
        *((f"{key}.size", UINT32, N_TASKS) for key in ("univ", "job", "max")),
        *((f"{key}.size", UINT32, len(ranks_on[node])) for key in ("local", "node")),
        ("nmap", STRING, compressed(lib.PMIx_generate_regex, host_list)),
        ("pmap", STRING, compressed(lib.PMIx_generate_ppn, ";".join(map(commas, ranks_on)))),
        ("anlmap", STRING, "(vector,(0,2,1))"),
        ("lpeers", STRING, commas(ranks_on[node])),
        ("lldr", UINT32, node),
    )


@ffi.callback("int(void *, size_t, void *, size_t, char *, size_t, fenced_t, void *)")
def fence(_procs, _n_procs, _info, _n_info, data, nbytes, fenced, context):
    def swap(ours):
        outbox.send_bytes(ours)
        if (theirs := inbox.recv_bytes()) == FAILED:
            os._exit(1)
        both = ffi.from_buffer(theirs + ours if node else ours + theirs)
        in_use.append(both)
        fenced(lib.PMIX_SUCCESS, both, len(both), context, ffi.NULL, ffi.NULL)

    courier.submit(swap, ffi.unpack(data, nbytes) if nbytes else b"")
    return lib.PMIX_SUCCESS


def fail(*_):
    outbox.send_bytes(FAILED)
    os._exit(1)  # and the tasks die with it


abort = ffi.callback("int(void *, void *, int, char *, void *, size_t, void *, void *)", fail)


def start(rank):
    task, added = ffi.new("pmix_proc_t *", [JOB, rank]), ffi.new("char ***")
    check(lib.PMIx_server_register_client(task, os.getuid(), os.getgid(), *[ffi.NULL] * 3))
    check(lib.PMIx_server_setup_fork(task, added))
    variables, entry = dict(os.environb), added[0]
    while entry[0]:
        name, _, value = ffi.string(entry[0]).partition(b"=")
        variables[name] = value
        entry += 1
    return subprocess.Popen(["setpriv", "--pdeathsig=KILL", *command], env=variables)


print(ffi.string(lib.PMIx_Get_version()).decode(), flush=True)
module = ffi.new("void *[64]", [ffi.NULL, ffi.NULL, abort, fence])  # longer than any version's
check(lib.PMIx_server_init(module, ffi.NULL, 0))
job = about_job()
check(lib.PMIx_server_register_nspace(JOB, len(ranks_on[node]), job, len(job), ffi.NULL, ffi.NULL))
if any(task.wait() for task in [start(rank) for rank in ranks_on[node]]):
    fail()
os._exit(0)
