import json

import pgas

from .. import _command
from . import _options
from ._cases import CASES
from ._timing import measure


async def main(world: pgas.World) -> None:
    options = await _command.read_options(
        world, "micro", lambda arguments: _options.parse(arguments, world.node.n_pes)
    )

    def report(text: str) -> None:
        if world.my_pe == 0 and not options.json:
            print(text, flush=True)

    n_nodes = await world.reduce(int(world.node.my_pe == 0))
    partner = await _choose_partner(world)
    report(_heading(world.n_pes, n_nodes, partner))
    results: dict[str, list[dict[str, float]]] = {}
    for name in options.cases:
        case, results[name] = CASES[name], []
        report(f"\n{name}: {case.meaning}")
        report(f"{'bytes':>12}{'latency, us':>14}" + f"{'bandwidth, MB/s':>18}" * bool(case.stream))
        for size in case.sizes(options.max_size):
            results[name].append(await measure(world, partner, case, size))
            report(_line(results[name][-1]))
    if world.my_pe == 0 and options.json:
        layout = {"n_pes": world.n_pes, "n_nodes": n_nodes, "pair": [0, partner]}
        print(json.dumps({**layout, "cases": results}))


async def _choose_partner(world: pgas.World) -> int:
    """The first PE beyond PE 0's node. Failing that, the next PE, or PE 0 itself."""
    is_beyond = world.translate(0, world.node) is None
    first: int = await world.reduce(world.my_pe if is_beyond else world.n_pes, "min")
    return first if first < world.n_pes else 1 % world.n_pes


def _heading(n_pes: int, n_nodes: int, partner: int) -> str:
    place = "on different nodes" if n_nodes > 1 else "on one node"
    pair = f"PE 0 and PE {partner}, {place}" if partner else "PE 0 and itself"
    return f"micro\n  PEs: {n_pes}\n  Nodes: {n_nodes}\n  Pair: {pair}"


def _line(row: dict[str, float]) -> str:
    line = f"{row['bytes']:12}{row['seconds'] * 1e6:14.3f}"
    if "bytes_per_second" in row:
        line += f"{row['bytes_per_second'] / 1e6:18.2f}"
    return line


if __name__ == "__main__":
    pgas.run(main)
