"""Reductions by the program's own functions, and the collectives on objects."""

import asyncio
import functools
import operator
import threading

import numpy as np
import pytest

import pgas
from harness import on_pes

LENGTHS = (1, 20_000)  # it travels with the call; and it does not


@on_pes()
async def test_a_function_is_applied_in_the_members_order(world):
    me, n = world.my_pe, world.n_pes
    for length in LENGTHS:
        values = [np.tile([[1, pe + 1], [pe, 2]], (length, 1, 1)) for pe in range(n)]
        for op in (np.matmul, lambda a, b: a @ b):
            whole = functools.reduce(op, values)
            np.testing.assert_array_equal(await world.reduce(values[me], op), whole, strict=True)
            np.testing.assert_array_equal(
                await world.scan(values[me], op), functools.reduce(op, values[: me + 1])
            )
            np.testing.assert_array_equal(
                await world.reduce_scatter(values[me], op), np.array_split(whole, n)[me]
            )
            out = np.zeros_like(whole) if me == n - 1 else None
            assert await world.reduce(values[me], op, root=n - 1, out=out) is out
            assert out is None or (out == whole).all()


@on_pes()
async def test_a_ufunc_goes_element_by_element(world):
    me, n = world.my_pe, world.n_pes
    assert await world.reduce(0.0, np.logaddexp) == pytest.approx(np.log(n))
    assert await world.reduce(6 * (me + 2), np.gcd) == (12 if n == 1 else 6)
    for length in LENGTHS:
        np.testing.assert_allclose(await world.scan(np.zeros(length), np.logaddexp), np.log(me + 1))
        wide = await world.reduce(np.full(length, 100, np.int8), np.add, out=np.zeros(length, "i4"))
        assert (wide == 100 * n).all()
        # The magnitude of the first and the sign of the last
        signed = await world.reduce(
            np.full(length, (me + 1.0) * (-1) ** (me == n - 1)), np.copysign
        )
        assert (signed == -1).all()


@pytest.mark.parametrize("length", LENGTHS)
@on_pes(2, 5)
async def test_if_the_function_raises_on_one_member_all_raise(world, length):
    def add(a, b):
        if world.my_pe == 1:
            raise KeyError("only here")
        return a + b

    for call in (world.reduce, world.scan, functools.partial(world.reduce, root=1)):
        with pytest.raises(KeyError, match="only here"):
            await call(np.ones(length), add)
    with pytest.raises(ValueError, match="negative integer powers"):
        await world.reduce(np.full(length, -1), np.power)
    with pytest.raises(pgas.ShapeError, match="op must give an array"):
        await world.reduce(np.ones(length), np.append)
    assert await world.reduce(1) == world.n_pes


@on_pes(2)
async def test_a_function_hangs_nothing(world):
    [error] = await asyncio.gather(
        world.reduce(1, lambda a, b: next(iter(()))), return_exceptions=True
    )
    assert (type(error), type(error.__cause__)) == (RuntimeError, StopIteration)
    with pytest.raises(pgas.StateError, match="cannot wait for a collective of the same team"):
        await world.reduce(1, lambda a, b: world.reduce(a + b).wait())
    with pytest.raises(pgas.MismatchError, match="op=max"):
        await world.reduce_objects(1, max if world.my_pe else min)


@on_pes()
async def test_objects_are_scattered_dealt_and_reduced(world):
    me, n = world.my_pe, world.n_pes
    for length in LENGTHS:
        items = [{"from": me, "to": pe, "text": "é" * length * pe} for pe in range(n)]
        expected = [items[me] | {"from": pe} for pe in range(n)]
        assert await world.alltoall_objects(items) == expected
        assert await world.scatter_objects(items if me == n - 1 else None, n - 1) == expected[-1]
        joined = [pe for pe in range(n) for _ in range(length)]
        assert await world.reduce_objects([me] * length, operator.add) == joined
    assert await world.reduce_objects((-abs(me - n // 2), me), max) == (0, n // 2)
    assert await world.reduce_objects({me}, operator.or_, root=0) == (None if me else {*range(n)})


@on_pes(3)
async def test_the_member_that_cannot_pickle_is_blamed(world):
    with pytest.raises(pgas.DTypeError if world.my_pe == 1 else pgas.MismatchError) as caught:
        await world.collect_objects(threading.Lock() if world.my_pe == 1 else 1)
    message = str(caught.value)
    assert "cannot be pickled" in message
    assert "uint8" not in message
    assert world.my_pe == 1 or ("PE 1 called collect_objects" in message and ", but" not in message)
