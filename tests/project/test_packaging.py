"""Each way to install gives a pgasrun that works, in a clone too. They use the last commit."""

import json
import subprocess
import sys
import tarfile
import zipfile

import pytest

from harness import ROOT

pytestmark = pytest.mark.packaging


def run(*command, cwd):
    return subprocess.check_output(command, cwd=cwd, text=True, timeout=600)


def new_environment(folder, requirement):
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    pip = [sys.executable, "-m", "pip", "--python", "venv/bin/python"]
    run(*pip, "install", "--quiet", "--no-compile", requirement, cwd=folder)
    return folder / "venv/bin"


@pytest.fixture(scope="module", autouse=True)
def _hasty_builds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGAS_BUILD_CFLAGS", "-O0 -g0")
        yield


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    run("git", "clone", "--quiet", ROOT, "clone", cwd=folder)
    run(new_environment(folder, "build") / "python", "-m", "build", "clone", cwd=folder)
    [wheel], [sdist] = (folder.glob(f"clone/dist/pgas-*{end}") for end in (".whl", ".tar.gz"))
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{(folder / 'clone').as_uri()}"}


@pytest.mark.parametrize("source", ["wheel", "git"])  # the next test has the sdist
def test_an_installed_pgasrun_sorts(sources, source, tmp_path):
    programs = new_environment(tmp_path, sources[source])
    output = run(programs / "pgasrun", "-n", "2", "-m", "pgas.bench.isx", "--json", cwd=tmp_path)
    assert json.loads(output)["verified"] is True
    assert not list(tmp_path.glob("venv/lib/*/site-packages/libucx"))
    for name in ("py.typed", "_engine.pyi"):
        assert list(tmp_path.glob(f"venv/lib/*/site-packages/pgas/{name}"))


def test_the_extra_is_all_that_several_nodes_need(sources, tmp_path, monkeypatch):
    (tmp_path / "rdma").mkdir()
    (tmp_path / "rdma/fabric.h").write_text("#error as if libfabric's headers were missing\n")
    monkeypatch.setenv("CPPFLAGS", f"-I{tmp_path}")
    programs = new_environment(tmp_path, f"{sources['sdist']}[ucx]")
    info = run(programs / "pgasrun", "--info", cwd=tmp_path)
    assert "built without its headers). Install libfabric" in info
    monkeypatch.setenv("PGAS_UCX", "wheel")
    options = ["-n", "3", "--virtual-nodes", "2"]
    output = run(programs / "pgasrun", *options, "-m", "pgas.bench.isx", "--json", cwd=tmp_path)
    assert json.loads(output)["verified"] is True


def test_the_archives_hold_every_module_and_no_tests(sources):
    tracked = run(
        "git", "ls-tree", "-r", "--name-only", "HEAD", "pgas", "launcher", cwd=ROOT
    ).split()
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert {name for name in names if not name.endswith(".so")} == {
        name.removeprefix("launcher/") for name in tracked
    }
    with tarfile.open(sources["sdist"]) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert names >= set(tracked)
    assert not [name for name in names if {"tests", "benchmarks"} & set(name.split("/"))]


def test_a_clone_does_not_hide_what_was_installed_from_it(tmp_path):
    clone = tmp_path / "pgas"
    run("git", "clone", "--quiet", ROOT, clone, cwd=tmp_path)
    programs = new_environment(clone, ".")
    pgasrun, python = programs / "pgasrun", programs / "python"
    output = run(pgasrun, "-n", "2", "-m", "pgas.bench.isx", "--json", cwd=clone)
    assert json.loads(output)["verified"] is True
    run(pgasrun, "examples/tickets.py", cwd=clone)
    assert "shared memory" in run(pgasrun, "--info", cwd=clone)

    command = [python, "-c", "import pgas"]
    job = subprocess.run(command, cwd=clone, capture_output=True, text=True, check=False)
    assert "is a source tree that has not been built" in job.stderr

    [installed] = clone.glob("venv/lib/*/site-packages/pgas")
    paths = [installed / "_array.py", installed / "bench/histogram.py", clone / "examples/ring.py"]
    code = "import sys, pgas_protocol.sources as s; print(*map(s.is_the_users, sys.argv[1:]))"
    for folder in (clone, tmp_path):
        assert run(python, "-c", code, *paths, cwd=folder) == "False True True\n"
