"""The pgas side of objects.py."""

import objects

import pgas


async def main(world: pgas.World) -> None:
    me, counter = world.my_pe, await world.expose(objects.Counter())

    async def ping_pong(n: int, obj: object) -> None:
        for _ in range(n):
            await world.send(await world.recv(0) if me else obj, 1 - me)
            if me == 0:
                await world.recv(1)

    async def call(n: int) -> None:
        for _ in range(n * (me == 0)):
            await counter.on(1).add("word", 1)
        await world.drain()

    async def stream(n: int) -> None:
        for _ in range(n):
            counter.on(1 - me).add("word", 1)
        await world.drain()

    await objects.measure(me, world.barrier, ping_pong, call, stream)


if __name__ == "__main__":
    pgas.run(main)
