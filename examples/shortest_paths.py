"""Shortest paths in a graph, by calls that make calls. `drain` finds out when they have ended."""

import math

import pgas

N_VERTICES = 2000


def edges_from(vertex: int) -> list[tuple[int, int]]:
    """Each with its length."""
    return [((vertex * step + 1) % N_VERTICES, 1 + vertex * step % 7) for step in (1, 3, 11)]


async def main(world: pgas.World) -> None:
    distances: dict[int, int] = {}  # of the vertices that this PE owns

    def reach(vertex: int, distance: int) -> None:
        if distance < distances.get(vertex, math.inf):
            distances[vertex] = distance
            for neighbour, length in edges_from(vertex):
                search.on(neighbour % world.n_pes)(neighbour, distance + length)

    search = await world.expose(reach)
    if world.my_pe == 0:
        search.on(0)(0, 0)
    await world.drain()

    found = await world.reduce_objects(distances, lambda some, more: some | more, root=0)
    if world.my_pe == 0:
        best = dict.fromkeys(range(N_VERTICES), math.inf) | {0: 0}
        for vertex, distance in found.items():
            for neighbour, length in edges_from(vertex):
                best[neighbour] = min(best[neighbour], distance + length)
        assert found == best  # only the shortest distances solve these equations
        print(f"the farthest of {len(found)} vertices is {max(found.values())} away")


if __name__ == "__main__":
    pgas.run(main)
