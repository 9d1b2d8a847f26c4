"""Counts the words of Python's own help texts. Each word has one owner, who is told of it."""

import re
import zlib
from collections import Counter
from pydoc_data.topics import topics

import pgas


class Tally:
    def __init__(self) -> None:
        self.counts = Counter[str]()

    def add(self, word: str) -> None:
        self.counts[word] += 1


def words_of(texts: list[str]) -> list[str]:
    return re.findall(r"[a-z]+", " ".join(texts).lower())


async def main(world: pgas.World) -> None:
    texts = sorted(topics.values())
    tally = await world.expose(Tally())
    for word in words_of(texts[world.my_pe :: world.n_pes]):
        owner = zlib.crc32(word.encode()) % world.n_pes  # hash() differs between processes
        tally.on(owner).add(word)  # not awaited: under way
    await world.drain()

    counts = await world.reduce_objects(tally.local.counts, Counter.__add__, root=0)
    if world.my_pe == 0:
        assert counts == Counter(words_of(texts))
        print(f"{counts.total()} words; the commonest are {counts.most_common(3)}")


if __name__ == "__main__":
    pgas.run(main)
