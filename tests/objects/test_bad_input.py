"""A refused transfer raises its class at the call, writes nothing, and harms nobody."""

import array
import copy
import pickle
import re

import numpy as np
import pytest
from hypothesis import strategies as st

import pgas
from harness import on_pes
from strategies import ATOMIC, RECORD, for_examples

NOT_WRITABLE = np.broadcast_to(np.int32(0), 8)

REFUSED = [
    (pgas.BoundsError, "pe=2 is out of range; the PEs are 0 to 1", lambda a: a.put(1, 2)),
    (pgas.BoundsError, "pe=-1", lambda a: a.put(1, -1, index=0)),
    (pgas.BoundsError, "pe=4294967296", lambda a: a.atomic_add(1, 2**32, index=0)),
    (pgas.BoundsError, "bits", lambda a: a.get(10**5000)),
    (pgas.BoundsError, "pe=2", lambda a: a.put([], 2, index=slice(0, 0))),
    (
        pgas.BoundsError,
        "index 8 is out of range for axis 0 of length 8",
        lambda a: a.get(1, index=8),
    ),
    (pgas.BoundsError, "index -9", lambda a: a.put(1, 1, index=-9)),
    (pgas.BoundsError, f"index {2**64}", lambda a: a.put(1, 1, index=2**64)),
    (
        pgas.BoundsError,
        "index 4 is out of range for axis 1",
        lambda a: a.reshape(2, 4).put(1, 1, index=(0, 4)),
    ),
    (pgas.BoundsError, "slice 4:9 reaches past", lambda a: a.put(1, 1, index=slice(4, 9))),
    (pgas.BoundsError, "slice -9:", lambda a: a.put(1, 1, index=slice(-9, None))),
    (pgas.BoundsError, "slice 9:9", lambda a: a.get(1, index=slice(9, 9))),
    (pgas.BoundsError, "slice 8::-1", lambda a: a.get(1, index=slice(8, None, -1))),
    (pgas.BoundsError, "too many", lambda a: a.put(1, 1, index=(0, 0))),
    (pgas.BoundsError, "at target 2 of 3, pe=2", lambda a: a.put(1, [0, 1, 2], index=0)),
    (
        pgas.BoundsError,
        "at target 999 of 1000, index 8",
        lambda a: a.atomic_add(1, 1, index=[0] * 999 + [8]),
    ),
    (pgas.BoundsError, "pe=-1", lambda a: a.get(np.array([-1]))),
    (pgas.BoundsError, str(2**64 - 1), lambda a: a.put(1, 1, index=np.array([2**64 - 1]))),
    (pgas.BoundsError, str(2**70), lambda a: a.put(1, [0, 2**70])),
    (pgas.BoundsError, "mask", lambda a: a.put(1, 1, index=[True, False])),
    (
        pgas.AlignmentError,
        "byte 3",
        lambda a: a.view("u1")[3:7].view("i4").atomic_swap(1, 1, index=0),
    ),
    (pgas.AlignmentError, "multiples of 8", lambda a: a[1:7].view("f8").atomic_fetch(1)),
    (
        pgas.AlignmentError,
        "strides",
        lambda a: a.view("u1")[:30].view("i4,u1")["f0"].atomic_add(1, 1),
    ),
    (
        pgas.AlignmentError,
        "strides",
        lambda a: a.view("u1")[:30].view("i4,u1")["f0"].atomic_add(1, [1, 1], index=[0, 1]),
    ),
    (pgas.AlignmentError, "byte 4", lambda a: a[1:3].view("i8").wait_until("==", 0)),
    (pgas.AlignmentError, "byte 4", lambda a: a[1:5].view("i8").test_all("==", 0)),
    (pgas.AlignmentError, "byte 4", lambda a: a.put_signal(1, 1, signal=a[1:3].view("i8"))),
    (pgas.DTypeError, "2147483648 does not fit int32", lambda a: a.put(2**31, 1, index=0)),
    (pgas.DTypeError, "does not fit", lambda a: a.put(np.int64(2**40), 1, index=0)),
    (pgas.DTypeError, "-1 does not fit uint32", lambda a: a.view("u4").atomic_add(-1, 1, index=0)),
    (pgas.DTypeError, "does not fit", lambda a: a.put([1] * 7 + [2**31], 1)),
    (pgas.DTypeError, "does not fit", lambda a: a.view("u8").put([-1, 2**63, 0, 0], 1)),
    (pgas.DTypeError, "a float never does", lambda a: a.put(1.0, 1, index=0)),
    (pgas.DTypeError, "a float never does", lambda a: a.put([1] * 7 + [0.5], 1)),
    (pgas.DTypeError, "complex", lambda a: a.view("f4").put(1j, 1)),
    (pgas.DTypeError, "too large for float32", lambda a: a.view("f4").put(1e300, 1, index=0)),
    (pgas.DTypeError, "too large for float64", lambda a: a.view("f8").put(10**400, 1)),
    (pgas.DTypeError, "int64 does not safely fit int32", lambda a: a.put(np.ones(8, "i8"), 1)),
    (pgas.DTypeError, "does not safely fit", lambda a: a.view("S4").put(b"hello", 1)),
    (pgas.DTypeError, "300 does not fit uint8", lambda a: a.view("u1,u1").put((1, 300), 1)),
    (pgas.DTypeError, "does not fit", lambda a: a.view("u1,u1").put((1, 2, 3), 1)),
    (pgas.DTypeError, "does not safely fit", lambda a: a.put("1", 1)),
    (pgas.DTypeError, "None is no number", lambda a: a.put(None, 1)),
    (pgas.DTypeError, "`await` missing", lambda a: a.put(a.get(0), 1)),
    (pgas.DTypeError, "`await` missing", lambda a: a.put(1, 1, index=a.get(0, index=0))),
    (pgas.DTypeError, "does not fit", lambda a: a.atomic_compare_swap(2**31, 1, 1, index=0)),
    (pgas.DTypeError, "not float32", lambda a: a.view("f4").atomic_xor(1, 1, index=0)),
    (pgas.DTypeError, "not float16", lambda a: a.view("f2").atomic_add(1, 1)),
    (pgas.DTypeError, "not complex64", lambda a: a.view("c8").atomic_fetch(1)),
    (pgas.DTypeError, "not bool", lambda a: a.view(bool).wait_until("==", True, index=0)),
    (pgas.DTypeError, "pe must be an integer", lambda a: a.put(1, 1.0)),
    (pgas.DTypeError, "must hold integers", lambda a: a.put(1, [1.0])),
    (pgas.DTypeError, "an index must be an integer", lambda a: a.put(1, 1, index=True)),
    (IndexError, "an index must be an integer", lambda a: a.put(1, 1, index=1.0)),
    (pgas.DTypeError, "array of PEs", lambda a: a.put(1, [1], index=slice(2))),
    (pgas.DTypeError, "out has dtype", lambda a: a.atomic_swap(1, 1, out=np.zeros(8, "i2"))),
    (pgas.DTypeError, "out must be", lambda a: a.atomic_swap(1, 1, out=[0] * 8)),
    (pgas.DTypeError, "ctx must", lambda a: a.put(1, 1, index=0, ctx=1)),
    (pgas.DTypeError, "signal must", lambda a: a.put_signal(1, 1, signal=a.view("f4")[0])),
    (pgas.DTypeError, "signal must", lambda a: a.put_signal(1, 1, signal=a.local[:1])),
    (
        pgas.DTypeError,
        "does not fit",
        lambda a: a.put_signal(1, 1, signal=a[0], signal_value=2**31),
    ),
    (pgas.ShapeError, "(7,) does not broadcast to (8,)", lambda a: a.put([1] * 7, 1)),
    (pgas.ShapeError, "(2, 8) does not broadcast", lambda a: a.put(np.ones((2, 8), "i4"), 1)),
    (pgas.ShapeError, "(0,) does not broadcast", lambda a: a.put([], 1)),
    (pgas.ShapeError, "do not broadcast", lambda a: a.put(1, [0, 1], index=[0, 1, 2])),
    (pgas.ShapeError, "out has shape", lambda a: a.atomic_swap(1, 1, out=np.zeros(9, "i4"))),
    (pgas.ShapeError, "one element", lambda a: a.put_signal(1, 1, signal=a)),
    (pgas.ShapeError, "one element", lambda a: a.wait_until("==", 0)),
    (pgas.ShapeError, "1-D", lambda a: a[0].wait_until_any("==", 0)),
    (ValueError, "read-only", lambda a: a.atomic_swap(1, 1, out=NOT_WRITABLE)),
    (ValueError, "step", lambda a: a.put(1, 1, index=slice(0, 1, 0))),
    (ValueError, "signal_op must", lambda a: a.put_signal(1, 1, signal=a[0], signal_op="or")),
    (ValueError, "cmp must", lambda a: a.wait_until("=", 0, index=0)),
]


@on_pes(2)
async def test_refused_transfers(world):
    a = await world.zeros(8, np.int32)
    for error, message, call in REFUSED:
        with pytest.raises(
            error, match=rf"^PE {world.my_pe}: \w+: .*{re.escape(message)}"
        ) as caught:
            call(a)
        assert isinstance(caught.value, pgas.PgasError)
    await world.barrier()
    assert not a.local.any()


@on_pes(1)
async def test_values_at_the_edge_of_the_rules_are_taken(world):
    for dtype, value, stored in [
        ("i1", np.int64(-128), [-128] * 2),
        ("u8", [2**64 - 1, 1], [2**64 - 1, 1]),
        ("u8", [np.uint64(2**63 + 1), 1], [2**63 + 1, 1]),
        ("u8", [np.True_, 2**63 + 1], [1, 2**63 + 1]),
        ("u8", [np.array(1), np.array(2**63 + 1)], [1, 2**63 + 1]),
        ("i4", True, [1, 1]),
        ("i4", range(2), [0, 1]),
        ("i8", np.array([[1, 2]], "u4"), [1, 2]),
        ("i8", array.array("h", [1, 2]), [1, 2]),
        ("u1", b"\x01\x02", [1, 2]),
        ("u1", memoryview(bytearray(b"\x01\x00\x02"))[::2], [1, 2]),
        ("f4", [0.1, np.inf], [float(np.float32(0.1)), np.inf]),
        ("f8", 2**100, [2.0**100] * 2),
        ("c8", 1, [1, 1]),
        ("?", [1, False], [True, False]),
        ("S3", b"ab", [b"ab"] * 2),
        ("U3", ["a", "bc"], ["a", "bc"]),
        ("i2,f4", [(1, 2), (3, 4.5)], [(1, 2.0), (3, 4.5)]),
    ]:
        a = await world.zeros(2, dtype)
        await a.put(value, 0)
        assert a.local.tolist() == stored, (dtype, value)
    await a.put([], 0, index=slice(2, 2))
    assert (await a.get([], index=[])).shape == (0,)


@on_pes(1)
def test_no_argument_crashes_a_pe_or_escapes_as_another_error(world):
    junk = st.recursive(
        st.one_of(
            st.integers(-3, 3),
            st.sampled_from([None, ..., True, 2**63, -(2**63), 10**30, 0.5, "tag", b"x", {}]),
            st.sampled_from([np.zeros(()), np.zeros(0), np.ones((2, 2), int), np.ones(3, bool)]),
            st.sampled_from([np.array([None]), np.ones(3, RECORD), np.uint64(2), np.array(1)]),
            st.slices(4),
        ),
        lambda items: st.lists(items, max_size=3) | st.lists(items, max_size=3).map(tuple),
        max_leaves=4,
    )
    arrays = [
        world.zeros(shape, dtype).wait()
        for shape in [(), 3, (3, 2)]
        for dtype in [*ATOMIC[::3], RECORD]
    ]

    @for_examples(1000)
    def check(draw):
        a = draw(st.sampled_from(arrays))
        value, pe, index, out = (draw(st.just(fine) | junk) for fine in (1, 0, ..., None))
        for call in [
            lambda: a.put(value, pe, index=index),
            lambda: a.get(pe, index=index, out=out.copy() if isinstance(out, np.ndarray) else out),
            lambda: a.atomic_fetch_max(value, pe, index=index),
            lambda: a.test("<", value, index=index),
            lambda: a.test_any("<", value, where=out),
            lambda: a[index],
            lambda: world.collect(value, root=pe).wait(),
            lambda: world.alltoallv(value, index).wait(),
            lambda: (
                world.full(index if index != 2**63 else 1, value).wait().free()
                if not isinstance(index, np.ndarray)
                else None
            ),
        ]:
            world.quiet().wait()
            before = a.local.tobytes()
            try:
                call()
            except pgas.PgasError:
                world.quiet().wait()
                assert a.local.tobytes() == before


@on_pes(1)
def test_locks_and_contexts_refuse_to_be_pickled(world):
    for thing in (world.lock().wait(), world.context()):
        with pytest.raises(pgas.DTypeError, match="belongs to one PE"):
            pickle.dumps(thing)
        assert copy.copy(thing) is thing


@on_pes(1)
def test_an_exception_from_looking_for_an_array_goes_on(world):
    class Touchy:
        def __getattr__(self, name):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        world.zeros(1).wait().put(Touchy(), 0)
