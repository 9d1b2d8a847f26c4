"""`pgas.launch` in a real kernel, which the tests share."""

import json
import os
import textwrap
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient

from harness import DEADLINE, ROOT


class Notebook:
    def __init__(self, client):
        self._client = client
        self.interrupt = client.km.interrupt_kernel

    def run(self, source, on_print=lambda text: None):
        """The cell's outputs."""
        client, cell = self._client, nbformat.v4.new_code_cell(textwrap.dedent(source))

        def process_message(message, *rest):
            output = NotebookClient.process_message(client, message, *rest)
            if message["msg_type"] == "stream":
                on_print(message["content"]["text"])
            return output

        client.process_message = process_message
        client.nb.cells.append(cell)
        return client.execute_cell(cell, len(client.nb.cells) - 1).outputs

    def printed_by(self, source, **how):
        outputs = self.run(source, **how)
        assert all(output.get("name") == "stdout" for output in outputs), outputs
        return "".join(output.text for output in outputs)


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jupyter")
    manager = KernelManager(transport="ipc", ip=str(folder / "kernel"))
    client = NotebookClient(
        nbformat.v4.new_notebook(),
        km=manager,
        timeout=DEADLINE,
        startup_timeout=DEADLINE,
        allow_errors=True,
    )
    environment = os.environ | {"IPYTHONDIR": str(folder), "PGAS_VIRTUAL_NODES": ""}
    with client.setup_kernel(cleanup_kc=True, cwd=folder, env=environment):
        notebook = Notebook(client)
        notebook.printed_by("""
            import asyncio, dataclasses, os, time
            import pgas

            @dataclasses.dataclass
            class Point:
                x: int

                def moved(self, other):
                    return Point(self.x + other.x)

            class OffTheMapError(Exception):
                def __init__(self, point):
                    super().__init__("too far")
                    self.point = point

            moved, key = Point.moved, lambda point: point.x
        """)
        yield notebook


def test_a_cells_class_in_a_collective_a_result_and_an_exception(notebook):
    notebook.printed_by("""
        async def main(world, limit):
            points = await world.collect_objects(Point(world.my_pe))
            if points[world.my_pe].x > limit:
                raise OffTheMapError(points[world.my_pe])
            return points[0].moved(points[1])
    """)
    printed = notebook.printed_by("""
        print(await pgas.launch_async(main, 1, n_pes=2) == [Point(1)] * 2)
        try:
            pgas.launch(main, 0, n_pes=2)
        except OffTheMapError as error:
            print(error.point == Point(1), Point.moved is moved, *error.__notes__)
    """)
    assert printed.startswith("True\nTrue True Raised on PE 1:")
    assert "raise OffTheMapError(points[world.my_pe])" in printed


def test_a_cells_class_in_a_message_and_a_remote_call(notebook):
    printed = notebook.printed_by("""
        async def main(world, *extras):
            other = 1 - world.my_pe
            await world.send((Point(world.my_pe), *extras), other)
            point, *theirs = await world.recv(other)
            assert tuple(theirs) == extras
            shared = await world.expose(Point(10))
            return await shared.on(other).moved(point)

        print(pgas.launch(main, n_pes=2) == [Point(11), Point(10)])
        print(pgas.launch(main, key, lambda: 0, n_pes=2) == [Point(11), Point(10)])
        print(Point.moved is moved)
    """)
    assert printed == "True\nTrue\nTrue\n"


def test_prints_appear_while_the_cell_runs(notebook, tmp_path):
    source = f"""
        async def main(world):
            print("asked")
            while not os.path.exists({str(tmp_path / "answered")!r}):
                await asyncio.sleep(0.01)

        print(pgas.launch(main, n_pes=1))
    """
    printed = notebook.printed_by(source, on_print=lambda _: (tmp_path / "answered").touch())
    assert printed == "asked\n[None]\n"


@pytest.mark.parametrize("call", ["pgas.launch", "await pgas.launch_async"])
def test_an_interrupt_ends_the_job_and_the_next_cell_works(notebook, call):
    source = f"""
        async def main(world):
            pids = await world.collect_objects(os.getpid())
            if world.my_pe == 0:
                print(pids)
            await asyncio.Event().wait()

        {call}(main, n_pes=2)
    """
    printed, error = notebook.run(source, on_print=lambda _: notebook.interrupt())
    assert error.ename in ("KeyboardInterrupt", "CancelledError")
    assert not any(Path(f"/proc/{pid}").exists() for pid in json.loads(printed.text))
    assert notebook.printed_by("print(pgas.launch(lambda world: 7, n_pes=1))") == "[7]\n"


def test_the_example_draws_its_picture(notebook):
    example = nbformat.read(ROOT / "examples/mandelbrot.ipynb", as_version=4)
    nbformat.validate(example)
    code = [cell.source for cell in example.cells if cell.cell_type == "code"]
    outputs = [output for source in code for output in notebook.run(source)]
    assert [output for output in outputs if output.output_type == "error"] == []
    assert any("image/png" in output.get("data", ()) for output in outputs)
