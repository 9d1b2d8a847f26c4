"""The worst order that the fences allow."""

from collections.abc import Container, Iterable, Iterator

from .parcel import Parcel


class Fences:
    """Whatever has started keeps its order in the engine. So only starts are ordered."""

    def __init__(self) -> None:
        # For each context and PE: the parcels before the last fence, and those after it.
        self._lanes: dict[tuple[object, int], tuple[set[Parcel], set[Parcel]]] = {}

    def enter(self, parcel: Parcel) -> None:
        for pe in parcel.pes if parcel.obeys_fence else ():
            before, after = self._lanes.setdefault((parcel.ctx, pe), (set(), set()))
            after.add(parcel)
            parcel.behind.append(before)
            parcel.within.append(after)

    def fence(self, ctx: object) -> None:
        for lane, (_, after) in list(self._lanes.items()):
            if lane[0] is ctx and after:
                self._lanes[lane] = (after, set())

    def leave(self, parcel: Parcel) -> None:
        for batch in parcel.within:
            batch.discard(parcel)
        parcel.within, parcel.behind = [], []
        for pe in parcel.pes:
            if not any(self._lanes.get(lane := (parcel.ctx, pe), ())):
                self._lanes.pop(lane, None)


def worst_order(parcels: Iterable[Parcel], placed: Container[Parcel]) -> Iterator[Parcel]:
    """These and all that must precede them. The caller adds each to `placed` as it comes."""
    stack = _last_to_first(parcels)
    while stack:
        parcel = stack[-1]
        if parcel in placed:
            stack.pop()
        elif ahead := {other for batch in parcel.behind for other in batch if other not in placed}:
            stack += _last_to_first(ahead)
        else:
            yield parcel


def _last_to_first(parcels: Iterable[Parcel]) -> list[Parcel]:
    """Going backwards breaks every order that a program may assume.

    So the sites take their turns backwards. Each sends its newest parcel, and the others by lot.
    """
    by_age = sorted(parcels, key=lambda parcel: parcel.serial)
    newest = {parcel.site: parcel.serial for parcel in by_age}
    return sorted(by_age, key=lambda p: (newest[p.site], p.serial == newest[p.site], p.lot))
