"""HPC Challenge's RandomAccess: every PE makes atomic XORs at random places of one table."""

import importlib.util
import json
from collections.abc import Sequence
from typing import NamedTuple

import pgas
from pgas_protocol.option_types import count_up_to

from .. import _command

_NBYTES_PER_ENTRY = 24  # the table, and the temporaries of filling and verifying it


class Options(NamedTuple):
    log_size: int
    json: bool


def _parse(arguments: Sequence[str], world: pgas.World) -> Options:
    parser = _command.Parser("gups", __doc__)
    parser.add_argument(
        "--log-size",
        metavar="N",
        type=count_up_to(60),
        default=22,
        help="the whole table has 2**N entries of 8 bytes (default: %(default)s)",
    )
    options = Options(**vars(parser.parse_args(arguments)))
    nbytes = (_NBYTES_PER_ENTRY << options.log_size) * world.node.n_pes // world.n_pes
    _command.check_room(nbytes, "this run", "--log-size")
    return options


def _report(options: Options, n_pes: int, n_updates: int, seconds: float, n_wrong: int) -> str:
    size, gups = 1 << options.log_size, n_updates / seconds / 1e9
    if options.json:
        facts = {"n_pes": n_pes, "table_size": size, "updates": n_updates}
        return json.dumps(facts | {"verified": not n_wrong, "seconds": seconds, "gups": gups})
    return (
        "gups\n"
        f"  PEs: {n_pes}\n"
        f"  Table entries: {size}\n"
        f"  Updates: {n_updates}\n"
        f"Time: {seconds:f} seconds, {'NOT verified' if n_wrong else 'verified'}\n"
        f"Rate of all PEs: {gups:.4g} billion updates per second (GUPS)"
    )


async def main(world: pgas.World) -> None:
    options = await _command.read_options(world, "gups", lambda words: _parse(words, world))
    if not await world.reduce(importlib.util.find_spec("numba") is not None, "min"):
        if world.my_pe == 0:
            _command.give_up(world, "gups", "it needs Numba on every host: pip install numba")
        await world.sync()
    from . import _run  # noqa: PLC0415 - only now is Numba known to be there

    size = 1 << options.log_size
    outcomes = await world.collect_objects(await _run.measure(world, size), root=0)
    if outcomes is not None:
        seconds, wrong = max(each.seconds for each in outcomes), [each.n_wrong for each in outcomes]
        print(_report(options, world.n_pes, _run.UPDATES_PER_ENTRY * size, seconds, sum(wrong)))
        faults = [[f"has {n} wrong entries"] if n else [] for n in wrong]
        _command.give_up_on_faults(world, "gups", faults)


if __name__ == "__main__":
    pgas.run(main)
