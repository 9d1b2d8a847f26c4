"""The sizes and the timing that pgas_global_arrays.py shares with its peers."""

from typing import Any

from sampling import Barrier, compile_loop, make_parser, median_nanoseconds

BLOCK = 64  # the side of a block whose halo is updated
_REPEATS = {"halo": 2000, "redistribute": 10, "small": 5000, "scattered": 3, "file": 1}


class Timer:
    """Median nanoseconds for each run of a statement, Python loop included."""

    def __init__(self, description: str | None) -> None:
        parser = make_parser(description)
        parser.add_argument("group", choices=["exchanges", "selections", "files"])
        parser.add_argument("--symmetric", action="store_true", help="select by PE and index")
        parser.add_argument("--small", action="store_true", help="a 64th of the data")
        self.options = parser.parse_args()
        shrink = 8 if self.options.small else 1
        self.redistributed = (2048 // shrink, 1024 // shrink)  # 16 MiB
        self.saved = (8192 // shrink, 4096 // shrink)  # 256 MiB
        self.n_updates = 1_000_000 // shrink**2
        self.figures: dict[str, float] = {}

    async def time(
        self, case: str, statement: str, names: dict[str, Any], between: Barrier
    ) -> None:
        """`between` goes before each sample, and is not timed. A case begins with its kind."""
        loop = compile_loop(statement, names)
        repeats = _REPEATS[case.split(maxsplit=1)[0]] // self.options.divide
        self.figures[case] = await median_nanoseconds(loop, repeats, between)
