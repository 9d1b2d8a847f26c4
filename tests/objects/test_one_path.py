"""Every call takes one path through the engine, observed or not, and that path runs no Python."""

import contextlib
import inspect
import math

import numpy as np
import pytest
from hypothesis import strategies as st
from watching import observed, python_run_by

import pgas
import strategies as some
from harness import on_pes
from pgas._binding import collective, engine
from strategies import for_examples, random_array

METHODS = {
    name: method
    for name, method in vars(pgas.SymmetricArray).items()
    if name.startswith(("put", "get", "atomic_")) or name == "wait_until"
}
EDGES = [
    sign * 2**bits + d
    for bits in (7, 8, 15, 24, 31, 32, 63, 64)
    for sign in (1, -1)
    for d in (-1, 0, 1)
]
small = st.integers(-4, 4)
numbers = st.one_of(
    st.integers(0, 4),
    st.sampled_from(EDGES),
    small.map(np.int64) | small.map(np.int32) | st.booleans(),
    st.floats() | st.floats(-9, 9) | st.floats().map(np.float64),
)


def outcome(call, *arrays):
    """What a call gives or raises, and what the memory then holds, in a form that compares."""
    try:
        request = call()
        result = request.wait() if request.done() else "pending"
    except (pgas.PgasError, TypeError) as error:
        result = (type(error), str(error))
    if isinstance(result, np.ndarray):
        result = (result.dtype, result.shape, result.tobytes())
    return type(result), repr(result), [array.local.tobytes() for array in arrays]


@on_pes(1)
def test_an_observer_changes_no_result_and_no_error(world):
    succeeded = set()
    flags = world.zeros(2, np.int16).wait()
    misaligned = flags.view(np.uint8)[1:3].view(np.int16)
    odd_signals = [flags[1:], flags.view(np.float32), flags, misaligned, None]

    @for_examples(1000)
    def check(draw):
        name = draw(st.sampled_from([*METHODS, *["put", "put_signal", "get", "wait_until"] * 5]))
        dtype = draw(st.sampled_from([*some.ATOMIC, *some.ATOMIC, *some.STORABLE]))
        rng, shape = draw(some.generators), draw(some.shapes(max_dims=2))
        contents = random_array(rng, shape, dtype)
        whole = world.array(contents).wait()
        a = draw(st.sampled_from([whole, whole, whole.T, whole[None], whole[None][::-1]]))
        element = st.tuples(*(st.integers(-n, n) for n in a.shape))
        loose = small | st.builds(slice, st.none() | small, st.none() | small)
        index = draw(element | element | loose | st.tuples(loose, loose) | st.just(...))
        try:
            selected = some.as_view(a.local, index).shape
        except IndexError:
            selected = ()
        alike = random_array(rng, selected, dtype)
        arrays = st.builds(some.disguise, st.just(alike), some.disguises)
        choices = {
            "value": numbers | arrays,
            "expected": numbers,
            "pe": st.sampled_from([0, 0, 0, 0, 0, 0, np.int64(0), 1, -1, 2**64, 0.0]),
            "cmp": st.sampled_from(["==", "!=", "<", "<=", ">", ">=", "="]),
            "index": st.just(index),
            "out": st.none() | st.none() | arrays,
            "ctx": st.none(),
            "signal": st.just(flags[0]) | st.sampled_from(odd_signals),
            "signal_value": small | numbers,
            "signal_op": st.sampled_from(["add", "add", "set", "set", "or"]),
        }
        parameters = list(inspect.signature(METHODS[name]).parameters.values())[1:]
        kwargs = {p.name: draw(choices[p.name]) for p in parameters}
        args = [
            kwargs.pop(p.name)
            for p in parameters[: draw(st.integers(0, 3))]
            if p.default is p.empty
        ]

        outcomes = []
        for manner in (contextlib.nullcontext, observed):
            whole.local[...], flags.local[...] = contents, 3
            with manner():
                outcomes.append(outcome(lambda: METHODS[name](a, *args, **kwargs), whole, flags))
        assert outcomes[0] == outcomes[1], (name, a, args, kwargs, outcomes)
        if outcomes[0][0] in (int, float, type(None)):
            succeeded.add(name)
        whole.free().wait()

    assert {"put", "put_signal", "get", "wait_until", "atomic_fetch"} < succeeded


@on_pes(1)
def test_calls_run_no_python_code(world):
    a, grid = world.zeros(8, np.int64).wait(), world.zeros((4, 1 << 14)).wait()
    records, record = world.zeros(4, some.PADDED).wait(), np.zeros((), some.PADDED)
    row, signal, ctx, lock = np.ones(1 << 14), a[7], world.context(), world.lock().wait()
    small, mask, narrow = np.arange(2, dtype=np.int8), np.arange(8) > 3, row.astype(np.float32)
    for call in [
        lambda: a.put(1, 0, index=0),
        lambda: a.get(pe=0, index=-1),
        lambda: a.get(0, index=slice(2, 5)),
        lambda: a.atomic_fetch_add(1, 0, index=np.int64(3)),
        lambda: a.atomic_compare_swap(0, 1, 0, index=5),
        lambda: a.wait_until("==", 1, index=0),
        lambda: grid.put(row, 0, index=2),
        lambda: grid.put_signal(row, 0, index=2, signal=signal),
        lambda: records.put(record, 0, index=1),
        lambda: grid.get(0, index=2, out=row),
        lambda: grid.atomic_add(0.5, 0, index=(1, 1)),
        lambda: world.barrier(),  # noqa: PLW0108
        lambda: world.reduce(1.5, "max"),
        lambda: world.reduce(row[:112]),
        lambda: world.reduce(row[:3], "min", out=row[1:4]),
        lambda: a.put([1, 2], 0, index=slice(0, 4, 2)),
        lambda: a.put(small, 0, index=[6, 5]),
        lambda: a.get([0, 0], index=small),
        lambda: a.get(0, index=mask),
        lambda: a.atomic_fetch_max(small, 0, index=slice(4, 6)),
        lambda: a.wait_until_any(">=", 0, where=mask),
        lambda: grid.T[::2].get(0, index=(..., None, 1)),
        lambda: grid.put(narrow, 0),
        lambda: records.put((1, (2, 3), 4.5), 0, index=1),
        lambda: records["weight"].atomic_add(1.0, 0, ctx=ctx),
        lambda: ctx.quiet(),  # noqa: PLW0108
        lambda: world.quiet([0]),
        lambda: lock.__aenter__(),  # noqa: PLW0108
        lambda: lock.release(),  # noqa: PLW0108
    ]:
        assert python_run_by(lambda call=call: call().wait()) == ["<lambda>"]
    assert len(python_run_by(lambda: world.collect(1).wait())) > 1


@on_pes(1, 3)
def test_some_members_may_begin_a_collective_in_c_and_others_in_python(world):
    def through(name, in_c, *args):
        declared = vars(pgas.Team)[name]
        try:
            result = (declared if in_c else collective(declared.__wrapped__))(world, *args).wait()
        except pgas.PgasError as error:
            return type(error)
        return type(result), "nan" if result != result else repr(result)

    @for_examples(400)
    def check(draw):
        special = st.sampled_from([0.0, -0.0, math.nan, math.inf, -math.inf])
        kind = draw(
            st.sampled_from([st.integers(-(2**63), 2**63 - 1), st.floats(), special, numbers])
        )
        value = [draw(kind) for _ in range(world.n_pes)][world.my_pe]
        op = draw(st.sampled_from(["sum", "prod", "min", "max", "and", "or", "xor"]))
        mixed = [draw(st.booleans()) for _ in range(world.n_pes)][world.my_pe]
        results = [through("reduce", in_c, value, op) for in_c in (False, True, mixed)]
        assert results[0] == results[1] == results[2], (value, op, results)
        assert through("barrier", mixed) == through("sync", not mixed) == (type(None), "None")


@on_pes(1, 3)
def test_some_members_may_begin_a_reduction_of_arrays_in_c_and_others_in_python(world):
    declared = vars(pgas.Team)["reduce"]

    @for_examples(200)
    def check(draw):
        dtype = draw(st.sampled_from(["i8", "f8", "f8", ">f8", "u8"]))
        length = draw(st.sampled_from([1, 2, 7, 112, 113]))
        rng = np.random.default_rng([draw(st.integers(0, 99)), world.my_pe])
        row = (rng.integers(2**62, size=length) / 3).astype(dtype)
        if row.dtype.kind == "f":
            special = st.sampled_from([0.0, -0.0, 1.0, -1.0, math.nan, math.inf, -math.inf])
            row[-1] = [draw(special) for _ in range(world.n_pes)][world.my_pe]
        op = draw(st.sampled_from(["sum", "prod", "min", "max", "and", "or", "xor"]))
        make_out = draw(
            st.sampled_from([lambda _: None, lambda value: value, np.zeros_like, np.complex128])
        )
        mixed = [draw(st.booleans()) for _ in range(world.n_pes)][world.my_pe]

        def through(in_c):
            value, method = row.copy(), declared if in_c else collective(declared.__wrapped__)
            out = make_out(value)
            return outcome(lambda: engine.finished(method(world, value, op, out=out).wait()))

        assert through(False) == through(True) == through(mixed), (row, op)


@pytest.mark.parametrize("number", [1, 1j])
@on_pes(2)
def test_a_reduction_that_is_not_awaited_holds_up_no_member_that_brings_a_list(world, number):
    done = world.zeros((), np.int64).wait()
    request = world.reduce(np.ones(112) if world.my_pe == 0 else [number] * 112)
    if world.my_pe == 0:
        done.wait_until("==", 1).wait()
    if number == 1:
        assert request.wait().tolist() == [2.0] * 112
    else:
        with pytest.raises([pgas.MismatchError, pgas.DTypeError][world.my_pe]):
            request.wait()
    done.atomic_set(1, 0).wait()


@on_pes(3)
def test_each_member_whose_list_does_not_fit_gets_its_own_error(world):
    with pytest.raises(pgas.DTypeError if world.my_pe else pgas.MismatchError, match="300"):
        world.reduce([300] if world.my_pe else np.zeros(1, np.int8)).wait()


@on_pes(1)
def test_an_out_that_changes_under_a_reduction_is_not_written(world):
    out = np.zeros(4)
    request = world.reduce(np.ones(4), out=out)
    out.resize(1, refcheck=False)
    with pytest.raises(pgas.ShapeError):
        request.wait()
    assert out.tolist() == [0]
