"""Transfers against a NumPy model, in which G is the stack of all PEs' arrays."""

import warnings
from functools import partial

import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.lib.recfunctions import repack_fields

import pgas
import strategies as some
from harness import on_pes
from strategies import as_view, assert_same, disguise, for_examples, random_array

COMBINE = {
    "swap": lambda old, value: value,
    "fetch_add": np.add,
    "fetch_min": np.minimum,
    "fetch_max": np.maximum,
    "fetch_and": np.bitwise_and,
    "fetch_or": np.bitwise_or,
    "fetch_xor": np.bitwise_xor,
}


class Scene:
    """A symmetric array seen through a view, and its model. One PE acts, and all then compare."""

    def __init__(self, world, draw, dtypes, min_side=0):
        self.world, self.rng = world, draw(some.generators)
        self.dtype = draw(st.sampled_from(dtypes))
        shape = draw(some.shapes(min_side=min_side))
        self.stack = random_array(self.rng, (world.n_pes, *shape), self.dtype)
        self.whole = world.array(self.stack[world.my_pe, ...]).wait()
        self.array, self.model = self.whole, self.stack
        if draw(st.booleans()):
            self.array, self.model = self.array.T, np.moveaxis(self.model.T, -1, 0)
        if draw(st.booleans()):
            index = draw(some.basic_indices(self.array.shape))
            items = index if isinstance(index, tuple) else (index,)
            self.array, self.model = self.array[index], self.model[(slice(None), *items)]
        self.acts = world.my_pe == draw(st.integers(0, world.n_pes - 1))
        self.pe = draw(st.integers(0, world.n_pes - 1))

    def value_for(self, draw, shape):
        """A value that broadcasts to the shape, and the same in disguise."""
        shape = shape[draw(st.integers(0, len(shape))) :]
        value = random_array(
            self.rng, [draw(st.sampled_from([n, n, 1])) for n in shape], self.dtype
        )
        if self.dtype.kind in "biufc" and value.size and draw(st.booleans()):
            return value, value.tolist()
        return value, disguise(value, draw(some.disguises))

    def fetch(self, draw, call, expected):
        """Check `call(out)`, with or without an `out`."""
        how = draw(st.none() | some.disguises)
        if not self.acts:
            return
        if how is None:
            assert_same(call(None).wait(), expected)
        else:
            out = disguise(np.zeros_like(expected), how)
            assert call(out).wait() is out
            np.testing.assert_array_equal(out.astype(expected.dtype), expected)

    def compare(self):
        self.world.barrier().wait()
        np.testing.assert_array_equal(self.whole.local, self.stack[self.world.my_pe, ...])
        self.whole.free().wait()


def draw_atomic(draw, dtype):
    names = list(COMBINE) if dtype.kind != "f" else list(COMBINE)[:4]
    return draw(st.sampled_from(names))


@on_pes(1, 3)
def test_put_and_get(world):
    @for_examples(150)
    def check(draw):
        scene = Scene(world, draw, some.STORABLE)
        a, index = scene.array, draw(some.basic_indices(scene.array.shape))
        selection = as_view(scene.model[scene.pe, ...], index)
        scene.fetch(draw, lambda out: a.get(scene.pe, index=index, out=out), selection)
        value, given = scene.value_for(draw, selection.shape)
        if scene.acts:
            assert a.put(given, scene.pe, index=index).wait() is None
        selection[...] = value
        scene.compare()


@on_pes(1, 3)
def test_atomics(world):
    @for_examples(150)
    def check(draw):
        scene = Scene(world, draw, some.ATOMIC)
        a, pe, index = scene.array, scene.pe, draw(some.basic_indices(scene.array.shape))
        selection = as_view(scene.model[pe, ...], index)
        name = draw_atomic(draw, a.dtype)
        value, given = scene.value_for(draw, selection.shape)
        scene.fetch(draw, lambda out: a.atomic_fetch(pe, index=index, out=out), selection)
        if draw(st.booleans()):
            method = getattr(a, f"atomic_{name}")
            scene.fetch(draw, lambda out: method(given, pe, index=index, out=out), selection)
        elif scene.acts:
            method = getattr(a, "atomic_" + name.replace("fetch_", "").replace("swap", "set"))
            assert method(given, pe, index=index).wait() is None
        selection[...] = COMBINE[name](selection, value)

        hits = np.asarray(scene.rng.random(selection.shape) < 0.5)
        expected = np.where(hits, selection, selection + np.ones_like(selection))
        swap = a.atomic_compare_swap
        scene.fetch(draw, lambda out: swap(expected, given, pe, index=index, out=out), selection)
        selection[...] = np.where(hits, value, selection)
        scene.compare()


def draw_targets(draw, scene):
    """An array of PEs, and an integer or an array for some leading axes."""
    shape = draw(some.shapes(min_dims=1, max_dims=2))
    pes = scene.rng.integers(0, scene.world.n_pes, shape)
    index = []
    for n in scene.array.shape[: draw(st.integers(0, scene.array.ndim))]:
        if n == 0:
            break
        item = scene.rng.integers(-n, n, shape[draw(st.integers(0, len(shape))) :])
        index.append(np.asarray(item, draw(st.sampled_from(["i8", "i1", ">i4"]))))
    given = tuple(disguise(item, draw(some.disguises)) for item in index)
    return pes.astype(draw(st.sampled_from(["i8", "u1", "u8"]))), given, (pes, *index)


@on_pes(1, 3)
def test_gathers_and_scatters(world):
    @for_examples(100)
    def check(draw):
        scene = Scene(world, draw, some.STORABLE, min_side=1)
        a, (pes, index, targets) = scene.array, draw_targets(draw, scene)
        scene.fetch(draw, lambda out: a.get(pes, index=index, out=out), scene.model[targets])
        # Repeated targets get equal values, since any of them may win.
        value = random_array(scene.rng, scene.model.shape, scene.dtype)[targets]
        given = disguise(value, draw(some.disguises))
        if scene.acts:
            a.put(given, pes, index=index).wait()
        scene.model[targets] = value
        scene.compare()


@on_pes(1, 3)
def test_atomics_on_repeated_targets(world):
    @for_examples(100)
    def check(draw):
        scene = Scene(world, draw, some.ATOMIC, min_side=1)
        pes, index, targets = draw_targets(draw, scene)
        name = draw_atomic(draw, scene.dtype).replace("swap", "fetch_add")
        value, given = scene.value_for(draw, scene.model[targets].shape)
        if scene.acts:
            old = getattr(scene.array, f"atomic_{name}")(given, pes, index=index).wait()
            assert old.shape == scene.model[targets].shape
        COMBINE[name].at(scene.model, targets, np.broadcast_to(value, scene.model[targets].shape))
        scene.compare()


@on_pes(2)
def test_one_pe_takes_any_numpy_index(world):
    @for_examples(150)
    def check(draw):
        scene = Scene(world, draw, some.ATOMIC, min_side=1)
        a, pe, rng, model = scene.array, scene.pe, scene.rng, scene.model[scene.pe, ...]
        shape = draw(some.shapes(min_dims=1, max_dims=2))
        items = [
            draw(
                some.slices(n) | st.sampled_from([n - 1, rng.integers(-n, n, shape)])
                if n
                else some.slices(n)
            )
            for n in a.shape
        ]
        for extra in draw(st.sampled_from([[], [None], [...], [..., None]])):
            items.insert(draw(st.integers(0, len(items))), extra)
        index = tuple(items)
        selected = np.asarray(model[index])
        scene.fetch(draw, lambda out: a.get(pe, index=index, out=out), selected)
        value, given = scene.value_for(draw, selected.shape)
        if scene.acts:
            a.atomic_add(given, pe, index=index).wait()
        np.add.at(model, index, np.broadcast_to(value, selected.shape))
        scene.compare()

    stack = np.arange(2 * 60).reshape(2, 3, 4, 5)
    a, mask = world.array(stack[world.my_pe]).wait(), stack[0] % 7 == 0
    for index in [mask, mask[..., 0], (..., mask[0]), [True, False, True], [], ([0, 1], [3, -1])]:
        assert_same(a.get(1, index=index).wait(), stack[1][index])
    with pytest.raises(pgas.BoundsError, match="index 5 is out of range for axis 2"):
        a.get(1, index=(None, ..., [5]))


@on_pes(2)
def test_a_view_of_some_fields_leaves_the_others_alone(world):
    for count, length, names in [(2, 1, ["x", "z"]), (300, 1, ["z", "x"]), (9, 600, ["x", "w"])]:
        dtype = np.dtype([("x", "i8"), ("y", "i8"), ("z", "i8", (2, 2)), ("w", "i1", (length,))])
        model, new = (random_array(np.random.default_rng(i), count, dtype) for i in (0, 1))
        a, other, changed = world.array(model).wait(), 1 - world.my_pe, model.copy()
        changed[names] = new[names]
        for put in [
            partial(a[names].put, new[names]),
            partial(a.put, repack_fields(new[names]), index=names),
            partial(a[names].put, new[names][::-1], index=~np.arange(count)),
        ]:
            put(other).wait()
            world.barrier().wait()
            assert a.local.tobytes() == changed.tobytes()
            a.local[...] = model
            world.barrier().wait()

        changed = new.copy()
        changed[names] = model[names]
        for call in (partial(a[names].get, other), partial(world.broadcast, model[names])):
            out = new.copy()
            call(out=out[names]).wait()
            assert out.tobytes() == changed.tobytes()

    world.barrier().wait()
    a[["x", "z"]].put((1, [5, 6]), world.my_pe).wait()
    assert a.local["z"][-1].tolist() == [[5, 6], [5, 6]]


@on_pes(1, 2)
def test_overlap_acts_as_if_the_value_were_copied_first(world):
    @for_examples(100)
    def check(draw):
        model = np.arange(1, 25)
        a = world.array(model).wait()
        count = draw(st.integers(1, 8))
        pe = draw(st.integers(0, world.n_pes - 1)) % world.node.n_pes

        def some_run():
            start, step = draw(st.integers(0, 8)), draw(st.sampled_from([1, 2]))
            forwards = slice(start, start + count * step, step)
            return draw(st.sampled_from([forwards, slice(-1 - start, -1 - forwards.stop, -step)]))

        target, source, out = some_run(), some_run(), some_run()
        kind = draw(st.sampled_from(["put", "get", "add"]))
        many = draw(st.booleans())
        pes, index = ([pe] * count, np.arange(24)[target]) if many else (pe, target)
        if world.my_pe == 0:
            old, memory = model.copy(), a.peer(pe)
            if kind == "put":
                a.put(memory[source], pes, index=index).wait()
                model[target] = old[source]
            elif kind == "get":
                a.get(pes, index=index, out=memory[out]).wait()
                model[out] = old[target]
            else:
                a.atomic_fetch_add(memory[source], pes, index=index, out=memory[out]).wait()
                model[target] += old[source]
                model[out] = old[target]
            np.testing.assert_array_equal(memory, model)
        a.free().wait()


@on_pes(1)
def test_indices_that_the_transfer_overwrites_are_read_first(world):
    a = world.array(np.arange(1, 1001) % 1000).wait()
    a.put(10**6, 0, index=a).wait()
    assert (a.local == 10**6).all()


@on_pes(1, 2, 3)
def test_a_crowded_histogram_equals_its_updates_one_by_one(world):
    n, pes = 6000, world.n_pes
    chance = np.random.default_rng(0)  # every PE makes the same updates
    owner, row, column = chance.integers([[0], [-3], [0]], [[pes], [3], [4]], size=(3, n))
    for dtype in (np.int8, np.uint16, np.int32, np.int64, np.uint64):
        limits = np.iinfo(dtype)
        values = chance.integers(limits.min, limits.max, n, dtype, endpoint=True)
        whole, model = world.zeros((4, 9), dtype).wait(), np.zeros((pes, 4, 9), dtype)
        view = whole[1:, ::-2]
        with pytest.raises(pgas.BoundsError, match=f"at target {n} of {n + 1}"):
            view.atomic_add(1, np.append(owner, pes), index=(0, 0))
        for value in (values, 1):
            view.atomic_add(value, owner, index=(row, column))
            for _ in range(pes):
                np.add.at(model[:, 1:, ::-2], (owner, row, column), np.array(value, dtype))
        view.atomic_add(0, owner, index=(row, column))
        world.barrier().wait()
        assert np.array_equal(whole.local, model[world.my_pe])
    with pytest.raises(pgas.AlignmentError):
        whole.view(np.uint8)[0, 1:9].view(np.int16).atomic_add(1, owner, index=column)


@on_pes(1, 2)
def test_long_runs_in_masks_and_lists(world):
    @for_examples(40)
    def check(draw):
        rng, dtype = draw(some.generators), draw(st.sampled_from(some.STORABLE))
        model = random_array(rng, (draw(st.sampled_from([31, 64, 700, 6000])),), dtype)
        whole = world.array(model).wait()
        step = draw(st.sampled_from([1, 1, 2, -1]))
        a, part = whole[::step], model[::step]
        mask = np.arange(len(part)) // draw(st.sampled_from([33, 300, 9000])) % 2 == 0
        mask[rng.integers(len(part), size=draw(st.integers(0, 3)))] = False
        index = draw(st.sampled_from([mask, np.flatnonzero(mask)[::3].copy(), slice(1, None)]))
        value = random_array(rng, draw(st.sampled_from([(), part[index].shape])), dtype)
        pe = (world.my_pe + 1) % world.n_pes
        assert_same(a.get(pe, index=index).wait(), part[index])
        a.put(value, pe, index=index).wait()
        part[index] = value
        with pytest.raises(pgas.BoundsError):
            a.put(part[:1], pe, index=np.arange(len(part) + 1))
        world.barrier().wait()
        np.testing.assert_array_equal(whole.local, model)
        whole.free().wait()


@on_pes(1)
def test_rows_in_a_list_fit_exactly_if_each_of_their_numbers_does(world):
    edges = [
        sign * 2**bits + d for bits in (0, 7, 8, 16, 31, 63) for sign in (1, -1) for d in (-1, 0)
    ]
    rows = [np.array([1, edge, 0]) for edge in edges if edge >= -(2**63)]
    rows += [np.array([0.5, edge, np.nan]) for edge in (65519, -65520, 3.4e38, 3.5e38, np.inf)]

    def outcome(a, value):
        try:
            a.put(value, 0).wait()
        except pgas.DTypeError:
            return None
        return a.local.tobytes()

    for dtype in [*some.NUMERIC, bool]:
        a = world.zeros((1, 3), dtype).wait()
        for row in rows:
            assert outcome(a, [row]) == outcome(a, [row.tolist()]), (dtype, row)


@on_pes(1)
def test_a_time_of_another_unit_is_cast_as_numpy_does(world):
    for kind in (np.datetime64, np.timedelta64):
        a = world.zeros(1, kind(0, "s").dtype).wait()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            no_unit = kind("NaT")  # NumPy 2.5 deprecates it, but programs have it
        for value in [no_unit, kind(-3, "D"), kind(7, "10s"), kind(5, "M"), kind(1, "ms")] * 2:
            if np.can_cast(value.dtype, a.dtype):
                a.put(value, 0, index=0).wait()
                assert a.local.tobytes() == value.astype(a.dtype).tobytes()
            else:
                with pytest.raises(pgas.DTypeError):
                    a.put(value, 0, index=0)


@pytest.mark.parametrize("n", [2, 100, 5000])
@on_pes(1)
def test_a_cast_that_overlaps_its_target_reads_all_first(world, n):
    a, expected = world.zeros(n, np.int64).wait(), np.arange(1, n + 1)
    narrow = a.view(np.int32)[:n]
    narrow.local[...] = expected
    a.put(narrow.local, 0).wait()
    assert_same(a.local, expected)
    narrow.local[...] = expected
    assert_same(narrow.get(0, out=a.local).wait(), expected)
