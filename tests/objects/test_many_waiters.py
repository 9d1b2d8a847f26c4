"""Among thousands of parked tasks, exactly those finish whose turn has come."""

import asyncio
import itertools
import random

import numpy as np
import pytest

import pgas
from harness import BOTH_LOOPS, on_pes, right_of, run_program
from strategies import COMPARISONS, repetitions


async def settle():
    for _ in range(3):
        await asyncio.sleep(0)


async def park(requests):
    tasks = list(map(asyncio.create_task, requests))
    await settle()
    return tasks


async def cancel(tasks):
    assert all(task.cancel() for task in tasks)
    await asyncio.gather(*tasks, return_exceptions=True)
    assert all(task.cancelled() for task in tasks)


async def take_exactly(parked, due):
    """The results of the tasks with these keys, which leave `parked`. No other has finished."""
    results = {key: await parked.pop(key) for key in due}
    await settle()
    assert [key for key, task in parked.items() if task.done()] == []
    return results


WIDTH = 8192
SPOTS = np.array([*range(48), *range(48, WIDTH - 1, 199), WIDTH - 1])  # that are watched in a row


def store(row, pe, index):
    if (part := row.peer(pe)) is None:
        row.put(1, pe, index=index)
    else:
        part[index] = 1


def put_ones(row, pe, index, dtype=np.int64):
    row.put(np.ones(WIDTH, dtype)[index], pe, index=index)


WRITES = [  # each sets `index` of a row of zeros to 1
    (3, lambda row, pe, index: row.atomic_add(1, pe, index=index)),
    (-1, lambda row, pe, index: row.atomic_compare_swap(0, 1, pe, index=index)),
    (slice(5, 30), lambda row, pe, index: row.atomic_fetch_or(1, pe, index=index)),
    (SPOTS[::3], lambda row, pe, index: row.atomic_max(1, np.full(len(index), pe), index=index)),
    (7, lambda row, pe, index: row.put(1, pe, index=index)),
    (slice(7, 10), put_ones),
    (slice(20, WIDTH - 1), put_ones),
    (slice(None, None, -3), put_ones),
    (slice(1, None, 2), lambda row, pe, index: put_ones(row, pe, index, np.int8)),
    (SPOTS[1::2], lambda row, pe, index: row.put(1, np.full(len(index), pe), index=index)),
    (9, lambda row, pe, index: row[9:10].view(np.uint8).put(np.array([1]).view(np.uint8), pe)),
    (11, lambda row, pe, index: row.put_signal([], pe, index=slice(0), signal=row[index])),
    (slice(41), lambda row, pe, _: row.put_signal(1, pe, index=slice(40), signal=row[40])),
    (SPOTS[::4], store),
]


@on_pes(1, 2, "2+1")
async def test_each_kind_of_write_wakes_the_waits_on_its_own_elements(world):
    """PE 0 waits. It writes too, and so do its neighbour and a PE on another node."""
    waves = list(itertools.product(range(world.n_pes), WRITES))
    a, rng = await world.zeros((len(waves), WIDTH), np.int64), random.Random(0)
    keys = list(itertools.product(range(len(waves)), SPOTS.tolist())) * (world.my_pe == 0)
    wanted = {key: rng.choice([1, 1, 1, 2]) for key in keys}

    def wait_for(key):
        row, spot = key
        return rng.choice(
            [
                lambda: a.wait_until(">=", wanted[key], index=key),
                lambda: a[key].wait_until(">", wanted[key] - 1),
                lambda: a.T[::-1].wait_until(">=", wanted[key], index=(-1 - spot, row)),
            ]
        )()

    parked = dict(zip(keys, await park(map(wait_for, keys)), strict=True))
    await cancel([parked.pop(key) for key in keys[::7]])
    for row, (writer, (index, write)) in enumerate(waves):
        written = np.zeros(WIDTH, bool)
        written[index] = True
        due = [key for key in parked if key[0] == row and written[key[1]] and wanted[key] == 1]
        await world.barrier()
        if world.my_pe == writer:
            asyncio.get_running_loop().call_soon(write, a[row], 0, index)
            await settle()
        assert set((await take_exactly(parked, due)).values()) <= {1}
    await world.barrier()
    if world.my_pe == world.n_pes - 1:
        a.put(2, 0)
    assert set(await asyncio.gather(*parked.values())) <= {2}


def landmarks(dtype):
    if dtype.kind == "f":
        tiny, huge = float(np.finfo(dtype).smallest_subnormal), float(np.finfo(dtype).max)
        sizes = [0.0, tiny, 0.5, 1.0, huge, np.inf, np.nan]
        return [sign * size for size in sizes for sign in (1, -1)]
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    middle = (low + high + 1) // 2  # where the top bit flips
    return [x + step for x in (low + 2, middle, high - 2) for step in range(-2, 3)]


@pytest.mark.parametrize("dtype", ["i1", "i8", "u2", "u8", "f4", "f8"])
@on_pes("2+1")
async def test_one_element_with_many_thresholds(world, dtype):
    a, values = await world.zeros(3, dtype), landmarks(np.dtype(dtype))
    rng, serials, parked, now = random.Random(1), itertools.count(), {}, 0
    for step, value in enumerate(random.Random(0).sample(values, len(values))):
        if world.my_pe == 0:
            keys = [
                (cmp, threshold, next(serials))
                for cmp, threshold in itertools.product(COMPARISONS, values * 5)
                if not COMPARISONS[cmp](now, threshold)
            ]
            rng.shuffle(keys)
            tasks = await park(a.wait_until(cmp, x, index=1) for cmp, x, _ in keys)
            parked.update(zip(keys, tasks, strict=True))
            await cancel([parked.pop(key) for key in rng.sample(list(parked), 30)])
        await world.barrier()
        if world.my_pe == step % world.n_pes:
            a.atomic_set(values[step], 0, index=[0, 2])  # these are not watched
            a.atomic_set(value, 0, index=1)
        now = value
        due = [key for key in parked if COMPARISONS[key[0]](now, key[1])]
        assert set(map(repr, (await take_exactly(parked, due)).values())) <= {repr(now)}
        await world.barrier()  # so that new waits see the new value
    await cancel(parked.values())


@on_pes(1, "2+1")
async def test_the_all_any_and_some_forms(world):
    length, n_waits = 16, 1500 * (world.my_pe == 0)
    a, counts = await world.zeros(length, np.int64), np.zeros(length, int)
    steps = np.random.default_rng(2).permutation(np.repeat(np.arange(length), 3)).tolist()
    rng = np.random.default_rng(3)
    forms = rng.choice(["all", "any", "some"], n_waits)
    thresholds = rng.integers(1, 5, (n_waits, length))  # no count gets to 4
    thresholds[::2] = thresholds[::2, :1]
    masks = rng.random((n_waits, length)) < 0.15
    masks[np.arange(n_waits), rng.integers(length, size=n_waits)] = True
    masks[::5] = True

    def wait_for(i):
        value = thresholds[i] if i % 2 else int(thresholds[i, 0])
        return getattr(a, f"wait_until_{forms[i]}")(">=", value, where=masks[i] if i % 5 else None)

    parked = dict(enumerate(await park(map(wait_for, range(n_waits)))))
    await cancel([parked.pop(i) for i in range(0, n_waits, 11)])
    for step, element in enumerate(steps):
        await world.barrier()
        if world.my_pe == step % world.n_pes:
            a.atomic_add(1, 0, index=element)
        counts[element] += 1
        hits = (counts >= thresholds) & masks
        holds = np.where(forms == "all", (hits == masks).all(axis=1), hits.any(axis=1)).tolist()
        for i, result in (await take_exactly(parked, [i for i in parked if holds[i]])).items():
            expected = {"all": None, "any": element, "some": [element]}[forms[i]]
            assert np.array(result).tolist() == expected
    await world.barrier()
    await cancel(parked.values())


@on_pes(1, "1+1")
async def test_cancelled_waits_resume_when_awaited_again(world):
    a = await world.zeros(1000, np.int64)
    requests = [a.wait_until("!=", 0, index=i // 2) for i in range(2000)]
    tasks = await park(requests)
    await cancel(tasks[::3])
    tasks[::6] = await park(requests[::6])  # before the write, and the other half after it
    await world.barrier()
    await a.atomic_set(np.arange(1, 1001), right_of(world))
    await world.barrier()
    tasks[3::6] = await park(requests[3::6])
    assert await asyncio.gather(*tasks) == [i // 2 + 1 for i in range(2000)]


@on_pes(1, "2+1")
async def test_freeing_ends_all_waits_on_what_is_freed_and_no_others(world):
    team = await world.split(0)
    owned, lone, kept = [await owner.zeros(500, np.int64) for owner in (team, world, world)]
    lock = await world.node.lock()

    def waits_on(a):
        for i in range(500):
            yield a.wait_until("==", 1, index=i)
            yield [a.wait_until_all, a[i:].wait_until_any, a[::2].wait_until_some][i % 3](">", 0)

    if world.node.my_pe == 0:
        await lock.acquire()
    await world.barrier()
    survivors = await park(waits_on(kept))
    for thing, waits in [
        (lone, waits_on(lone)),
        (team, waits_on(owned)),
        (lock, (lock.acquire() for _ in range(1000 * (world.node.my_pe == 0)))),
    ]:
        tasks = await park(waits)
        await thing.free()
        errors = await asyncio.gather(*tasks, return_exceptions=True)
        assert all(isinstance(error, pgas.FreedError) for error in errors)
        assert not any(task.done() for task in survivors)
    await world.barrier()
    kept.atomic_set(1, right_of(world))
    await asyncio.gather(*survivors)


@pytest.mark.parametrize("layout", [2, "1+1"])
def test_a_peers_failure_ends_all_waits(layout):
    job = run_program(layout, """
        async def main(world):
            a, lock = await world.zeros(1000, np.int64), await world.lock()
            if world.my_pe == 1:
                await lock.acquire()
            await world.barrier()
            if world.my_pe == 1:
                await a.wait_until("==", 1, index=0)
                raise KeyError
            waits = [a.wait_until("==", 1, index=i) for i in range(1000)]
            waits += [a.wait_until(">", i, index=0) for i in range(1000)]
            waits += [a[i:].wait_until_any("==", 1) for i in range(500)]
            waits += [lock.acquire() for _ in range(500)] + [world.barrier()] * 500
            tasks = list(map(asyncio.create_task, waits))
            await asyncio.sleep(0)
            a.atomic_set(1, 1, index=0)
            errors = await asyncio.gather(*tasks, return_exceptions=True)
            print(sum(isinstance(error, pgas.PeerError) for error in errors))

        try:
            pgas.run(main)
        except (KeyError, pgas.PeerError):
            pgas.run(lambda world: world.barrier())
    """)  # fmt: skip
    assert (job.returncode, job.stdout, job.stderr) == (0, "3500\n", "")


@on_pes(1, 2, "2+1")
async def test_a_long_queue_for_a_lock_is_served_in_order(world):
    """The PEs' tasks arrive in runs. Some are cancelled at once, and some by the task before."""
    lock, served = await world.lock(), await world.zeros((), np.int64)
    run, rng = repetitions(250), random.Random(4)
    arrivals = range(8 * run)
    early = set(rng.sample(arrivals, len(arrivals) // 5)) | {0, arrivals[-1]}
    late = {i for i in arrivals if i % 10 == 5 and i % run and early.isdisjoint({i - 1, i})}
    tasks = {}

    async def queue_up(i):
        async with lock:
            if i + 1 in late:
                tasks[i + 1].cancel()
            return await served.atomic_fetch_add(1, 0)

    if world.my_pe == 0:
        await lock.acquire()
    for k, start in enumerate(arrivals[::run]):
        await world.barrier()
        if world.my_pe == k % world.n_pes:
            mine = arrivals[start : start + run]
            tasks.update(zip(mine, await park(map(queue_up, mine)), strict=True))
    await cancel([tasks.pop(i) for i in early & tasks.keys()])
    await world.barrier()
    assert not any(task.done() for task in tasks.values())
    if world.my_pe == 0:
        await lock.release()
    await asyncio.wait(tasks.values())
    turns = {i: turn for turn, i in enumerate(sorted(set(arrivals) - early - late))}
    outcomes = {i: None if task.cancelled() else task.result() for i, task in tasks.items()}
    assert outcomes == {i: turns.get(i) for i in tasks}
    await world.barrier()
    assert await world.reduce(await lock.try_acquire()) == 1


@on_pes(2, "1+1", loops=BOTH_LOOPS)
async def test_many_tasks_await_one_request(world):
    flag, aside = await world.zeros((), np.int64), await world.split(0)

    async def share(request, then):
        """On PE 0 it cannot finish before a third of its tasks have been cancelled."""
        tasks = await park([request] * 1500)
        await cancel(tasks[::3])
        del tasks[::3]
        await aside.sync()
        await then()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        return {type(x) if isinstance(x, Exception) else x for x in outcomes}

    if world.my_pe == 0:
        assert await share(flag.wait_until("!=", 0), settle) == {5}
        assert await share(world.reduce(1), settle) == {3}
        assert await share(world.reduce(1), settle) == {pgas.MismatchError}
        assert await share(flag.wait_until("==", 0), flag.free) == {pgas.FreedError}
    else:
        await aside.sync()
        await flag.atomic_set(5, 0)
        await aside.sync()
        await world.reduce(2)
        await aside.sync()
        with pytest.raises(pgas.MismatchError):
            await world.barrier()
        await aside.sync()
        await flag.free()

    a = await world.full(100_000, world.my_pe)
    results = await asyncio.gather(*await park([a.get(right_of(world))] * 1500))
    assert all(result is results[0] for result in results)
    assert (results[0] == right_of(world)).all()
