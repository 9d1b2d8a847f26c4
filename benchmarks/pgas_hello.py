import pgas


async def main(world: pgas.World) -> None:
    print("hello from", world.my_pe)


pgas.run(main)
