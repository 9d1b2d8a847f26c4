"""GlobalArray: its collectives."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from .._arguments import refusals
from .._arguments.array_spec import as_array_spec, as_copied
from .._arguments.values import Shape
from .._array import SymmetricArray
from .._binding import Request, collective, lib, native
from .._collectives.procedure import Procedure, Script, Undo, stage_of
from .._errors import label
from .._handles import member_addressed
from .._notes import with_notes
from .._runtime.allocation import Origin
from .._runtime.heap import CACHE_LINE
from .._team import Team
from . import errors, files
from .blocks import Blocks, leased
from .layout import NO_WISHES, Grid, Halo, Periodic, read_wishes
from .making import handles, make
from .moving import put_in_chunks
from .selection import refuse_use_as_data
from .together import at_once, together

T = TypeVar("T")

_LAYOUT = """\
- `grid` has the number of blocks along each axis, and its product is `team.n_pes`. Each -1 is
  filled in as evenly as can be. By default only axis 0 is cut. Blocks are as np.array_split
  cuts, and go to the members in C order.
- `halo` is the width of a rim around each block, which `update_halo` fills.
- `periodic` says whether the halo wraps around. Both are one value, or one for each axis."""


@with_notes(_LAYOUT)
class GlobalArray(Blocks):
    """One array whose blocks lie on a team's PEs. Made by `zeros`, `scatter` or `load`.

    Each PE computes on its own block, `g.local`, with NumPy, and reaches any other element through
    a selection, without naming a PE:

        g = await pgas.GlobalArray.zeros(world, (1024, 1024), grid=(-1, -1), halo=1)
        await g[500:520, 500:520].put(100.0)

    Whatever makes one takes a layout:
    """

    __slots__ = ("__weakref__",)

    def __new__(cls, *_args: object, **_kwargs: object) -> Self:
        raise label(errors.made_directly(), cls.__name__)

    def __repr__(self) -> str:
        state = ", freed" if self._storage._allocation.memory is None else ""
        return f"<pgas.GlobalArray {self.shape} {self.dtype}, {self._layout}{state}>"

    def __reduce__(self) -> tuple[object, ...]:
        member_addressed(self.team, "global array", "g.local for this PE's block, or g[...].get()")
        return _own_handle, (self._storage,)

    @classmethod
    @with_notes(_LAYOUT)
    @collective
    def zeros(
        cls,
        team: Team,
        shape: int | Shape,
        dtype: DTypeLike = float,
        *,
        grid: Grid = None,
        halo: Halo = 0,
        periodic: Periodic = False,
    ) -> Request[Self]:
        """Collective. An array of zeros. `shape` is that of the whole."""

        def plan(undo: Undo) -> tuple[str, Script[Self]]:
            spec, wishes = (
                as_array_spec(shape, dtype, CACHE_LINE),
                read_wishes(grid, halo, periodic),
            )
            layout = wishes.layout_for(spec.shape, team.n_pes)
            terms = f"a global array of {str(spec).rpartition(', align')[0]}, {layout}"
            return terms, make(cls, team, undo, spec.shape, spec.dtype, wishes)

        return _start(team, "zeros", plan)

    @classmethod
    @with_notes(_LAYOUT)
    @collective
    def scatter(
        cls,
        team: Team,
        value: Any,
        root: int = 0,
        *,
        grid: Grid = None,
        halo: Halo = 0,
        periodic: Periodic = False,
    ) -> Request[Self]:
        """Collective. An array with a copy of the root's value. The other members pass None."""

        def plan(undo: Undo) -> tuple[str, Script[Self]]:
            sender = team._queue.allocation.as_pe(root, "root")
            wishes = read_wishes(grid, halo, periodic)
            spec = contents = None
            if team.my_pe == sender:
                if value is None:
                    raise errors.root_has_no_value()
                spec, contents = as_copied(value, None, CACHE_LINE)

            def fill(array: Blocks) -> Script[None]:
                if contents is not None:
                    whole = tuple(slice(0, length) for length in array.shape)
                    yield from put_in_chunks(array, whole, contents)

            def script() -> Script[Self]:
                whole = (yield from together(at_once(lambda: spec)))[sender]
                assert whole is not None
                return (yield from make(cls, team, undo, whole.shape, whole.dtype, wishes, fill))

            return f"a global array, root={sender}", script()

        return _start(team, "scatter", plan)

    @classmethod
    @with_notes(_LAYOUT)
    @collective
    def load(
        cls,
        team: Team,
        path: str | os.PathLike[str],
        *,
        grid: Grid = None,
        halo: Halo = 0,
        periodic: Periodic = False,
    ) -> Request[Self]:
        """Collective. An array with the contents of a .npy file that every member can read.

        If the file is missing, truncated or pickled, every member raises.
        """

        def plan(undo: Undo) -> tuple[str, Script[Self]]:
            name, wishes = files.as_path(path), read_wishes(grid, halo, periodic)
            return repr(name), files.Loading(team, name, undo).run(cls, wishes)

        return _start(team, "load", plan)

    @collective
    def save(self, path: str | os.PathLike[str]) -> Request[None]:
        """Collective. Write one .npy file at exactly `path`, on a file system that all share.

        It begins as a barrier. Leave the block unwritten until it is complete. The path holds the
        old file or the whole new one, never a part, and a failure raises on every member.
        """

        def plan(undo: Undo) -> tuple[str, Script[None]]:
            name = files.as_path(path)
            return f"{self._name()}, {name!r}", files.Saving(leased(self, undo), name, undo).run()

        return _start(self.team, "save", plan, lib.PGAS_FOR_BARRIER)

    @native("collective")
    def update_halo(self) -> Request[None]:
        """Collective. Fill this PE's halo, corners too, from its neighbours' blocks.

        It waits for the neighbours alone. Until it is complete, this PE may read its block, and
        write what no neighbour needs, but leaves the halo alone. It completes no transfers, so puts
        into the array need a barrier before it.
        """

    @with_notes(_LAYOUT)
    @collective
    def redistribute(
        self,
        *,
        out: GlobalArray | None = None,
        grid: Grid = None,
        halo: Halo = 0,
        periodic: Periodic = False,
    ) -> Request[GlobalArray]:
        """Collective. The same values in a new array of that layout, or else in `out`.

        It begins as a barrier. Leave the block unwritten until it is complete. Halos are left to
        `update_halo`.
        """

        def plan(undo: Undo) -> tuple[str, Script[GlobalArray]]:
            name = self._name()  # first, so that a FreedError is of this call and not of `local`
            wishes, own, local = read_wishes(grid, halo, periodic), self.slices(), self.local

            def fill(array: Blocks) -> Script[None]:
                return put_in_chunks(array, own, local)

            if out is None:
                layout = wishes.layout_for(self.shape, self.team.n_pes)
                script = make(type(self), self.team, undo, self.shape, self.dtype, wishes, fill)
                return f"{name}, {layout}", script
            self._check_out(out)
            if wishes != NO_WISHES:
                raise errors.out_with_layout()
            target = leased(out, undo)

            def fill_out() -> Script[GlobalArray]:
                yield b""
                yield from together(fill(target))
                return out

            return f"{name}, out={out._name()}", fill_out()

        return _start(self.team, "redistribute", plan, lib.PGAS_FOR_BARRIER)

    @collective
    def free(self) -> Request[None]:
        """Collective. From the call on, transfers and halo updates raise FreedError."""
        return self.team._free(self._storage._allocation)

    def _name(self) -> str:
        """The same on every member."""
        return f"allocation {self.team._holdings.serial_of(self._storage._allocation)} of the team"

    def _check_out(self, out: object) -> None:
        if not isinstance(out, GlobalArray):
            raise errors.out_is_not_global(out)
        if out.team is not self.team:
            raise errors.out_of_another_team()
        if out.shape != self.shape:
            raise refusals.out_has_wrong_shape(out.shape, self.shape)
        if not np.can_cast(self.dtype, out.dtype, "safe"):
            raise refusals.out_has_wrong_dtype(out.dtype, self.dtype)


refuse_use_as_data(GlobalArray)


def _own_handle(storage: SymmetricArray) -> Blocks:
    """What a global array in a message arrives as."""
    return handles[storage._allocation]


def _start(
    team: Team,
    name: str,
    plan: Callable[[Undo], tuple[str, Script[T]]],
    completes: int | None = None,
) -> Request[T]:
    """`plan` checks the arguments, and gives what the members must agree on, and the script."""
    if not isinstance(team, Team):
        raise errors.not_a_team(team)

    def begin(undo: Undo) -> Procedure:
        terms, script = plan(undo)
        origin = Origin("array")
        undo.append(script.close)

        def run() -> Script[T]:
            result = yield from script
            if isinstance(result, Blocks) and result._storage._allocation.origin is None:
                origin.mark(result._storage._allocation)
            undo.clear()  # it is part of a cycle, which would keep memory pinned
            return result

        return Procedure(stage_of(run()), terms, completes)

    return team._start(name, begin)
