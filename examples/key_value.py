"""A key-value service. Each PE keeps a shard, and takes clients on a socket of its own."""

import asyncio
import zlib

import pgas


async def ask(port: int, line: str) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{line}\n".encode())
    answer = await reader.readline()
    writer.close()
    return answer.decode().strip()


async def main(world: pgas.World) -> None:
    shards = await world.expose(dict[str, str]())

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """`key=value` stores a value, and `key` gives it back."""
        key, is_store, value = (await reader.readline()).decode().strip().partition("=")
        shard = shards.on(zlib.crc32(key.encode()) % world.n_pes)
        if is_store:
            await shard.update({key: value})
        writer.write(f"{await shard.get(key, '?')}\n".encode())
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        ports = await world.collect(server.sockets[0].getsockname()[1])
        if world.my_pe == 0:  # as a client, which stores through one PE and asks another
            await asyncio.gather(*(ask(int(ports[0]), f"square {n}={n * n}") for n in range(50)))
            answers = await asyncio.gather(*(ask(int(ports[-1]), f"square {n}") for n in range(51)))
            assert answers == [*(str(n * n) for n in range(50)), "?"]
        await world.barrier()  # meanwhile the others serve
    sizes = await world.collect(len(shards.local))
    if world.my_pe == 0:
        print(f"the shards hold {sizes.tolist()} keys")


if __name__ == "__main__":
    pgas.run(main)
