import asyncio

import numpy as np
import pytest

import pgas
from harness import left_of, on_pes, right_of


@on_pes(2, 5)
async def test_a_fence_orders_data_before_its_flag(world):
    data, flag = await world.zeros((200, 500), np.int64), await world.zeros((), np.int64)
    for i in range(1, 200):
        data.put(i, right_of(world), index=i)
        assert world.fence() is None
        flag.atomic_set(i, right_of(world))
        await flag.wait_until(">=", i)
        assert (data.local[i] == i).all()


@on_pes()
async def test_quiet_waits_for_transfers_only(world):
    a = await world.zeros((), np.int64)
    never = asyncio.create_task(a.wait_until("<", 0))
    a.put(1 + world.my_pe, right_of(world))
    for pes in (None, [right_of(world)], np.arange(world.n_pes), set(), 0):
        assert await world.quiet(pes) is None
    await world.sync()
    assert a.local == 1 + left_of(world)
    with pytest.raises(pgas.BoundsError):
        world.quiet([0, world.n_pes])
    never.cancel()


@on_pes(1, 2)
async def test_contexts(world):
    a = await world.zeros(2, np.int64)
    async with world.context() as ctx:
        a.put(3, right_of(world), index=0, ctx=ctx)
        ctx.fence()
        a.atomic_add(4, right_of(world), index=0, ctx=ctx)
        await ctx.quiet()
        assert await a.get(right_of(world), index=0, ctx=ctx) == 7
    for use in (ctx.quiet, ctx.fence, lambda: a.put(1, 0, index=1, ctx=ctx)):
        with pytest.raises(pgas.FreedError, match="closed"):
            use()
    await world.barrier()
    assert a.local.tolist() == [7, 0]


@on_pes(2, 5)
async def test_atomics_from_all_pes_and_threads_lose_nothing(world):
    counters = [await world.zeros(4, dtype) for dtype in ("u1", "i2", "i8", "f4", "f8")]

    def hammer():
        for counter in counters:
            for _ in range(300):
                counter.atomic_add(1, 0, index=1).wait()
            counter.atomic_add(1, 0, index=np.ones(1700, int)).wait()

    await asyncio.gather(*(asyncio.to_thread(hammer) for _ in range(3)))
    await world.barrier()
    total = 3 * 2000 * world.n_pes
    assert [(await c.get(0)).tolist() for c in counters] == [
        [0, n, 0, 0] for n in (total % 256, total, total, total, total)
    ]


@on_pes(5)
async def test_each_repeated_target_fetches_its_own_old_value(world):
    counter = await world.zeros((), np.int64)
    tickets = await counter.atomic_fetch_add(1, np.zeros(5000, int))
    assert np.array_equal(np.sort(await world.collect(tickets)), np.arange(25_000))


@on_pes(1)
async def test_floats_in_atomics(world):
    a = await world.array([0.0, np.nan, 1.0])
    await a.atomic_compare_swap([-0.0, np.nan, 1.0], 5, 0)
    assert a.local.tolist() == [0, 5, 5]
    await a.atomic_min([np.nan, 9, -9], 0)
    await a.atomic_max(1, 0)
    np.testing.assert_array_equal(a.local, [np.nan, 5, 1])
