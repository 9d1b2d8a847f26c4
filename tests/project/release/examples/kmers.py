"""Counts the k-mers of a genome, from reads of it, in a distributed hash table."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import pgas

K, GENOME_LENGTH, READ_LENGTH, READS_PER_PE = 15, 50_000, 100, 2000
EMPTY = -1
SLOT = np.dtype([("kmer", np.int64), ("count", np.int64)])


def kmers_of_reads(pe: int) -> NDArray[np.int64]:
    """Each as a number, with two bits for a base."""
    genome = np.random.default_rng(0).integers(4, size=GENOME_LENGTH)
    reads = np.random.default_rng(1 + pe).choice(
        sliding_window_view(genome, READ_LENGTH), READS_PER_PE
    )
    return np.ravel(sliding_window_view(reads, K, axis=1) @ 4 ** np.arange(K))


async def insert(table: pgas.SymmetricArray, kmers: NDArray[np.int64]) -> None:
    """Linear probing, for all k-mers at once. Those that meet another's slot try the next."""
    slots = kmers * 2654435761 >> 16
    while len(kmers):
        pe, index = np.divmod(slots % (table.team.n_pes * len(table)), len(table))
        found = await table["kmer"].atomic_compare_swap(EMPTY, kmers, pe, index=index)
        home = (found == EMPTY) | (found == kmers)
        table["count"].atomic_add(1, pe[home], index=index[home])
        kmers, slots = kmers[~home], slots[~home] + 1


async def main(world: pgas.World) -> None:
    table = await world.full(2 * GENOME_LENGTH // world.n_pes, (EMPTY, 0), SLOT)
    await insert(table, kmers_of_reads(world.my_pe))
    await world.barrier()

    counted = await world.collect(table.local[table.local["kmer"] != EMPTY], root=0)
    if world.my_pe == 0:
        counted.sort(order="kmer")
        everything = np.concatenate([kmers_of_reads(pe) for pe in range(world.n_pes)])
        kmers, counts = np.unique(everything, return_counts=True)
        assert np.array_equal(counted["kmer"], kmers)
        assert np.array_equal(counted["count"], counts)
        print(f"{len(kmers)} distinct {K}-mers; the commonest occurs {counts.max()} times")


if __name__ == "__main__":
    pgas.run(main)
