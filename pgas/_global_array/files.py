"""Saving and loading. Every member reads or writes its share of one file, a chunk at a time.

That share is its block. But where blocks lie in the file as many short runs, a system call for each
would take far longer than the data. Then the members take turns at long stretches of the file, and
get or put those, as in MPI-IO's two-phase method.
"""

import contextlib
import errno
import math
import os
import stat
import threading
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np

from .._arguments.array_spec import as_array_spec
from .._arguments.values import Array
from .._collectives.procedure import Script, Undo
from .._errors import PgasError
from .._runtime.heap import CACHE_LINE
from .._team import Team
from . import errors, npy
from .blocks import Blocks
from .drafts import Draft, new_token
from .layout import Box, Wishes, chunks, shape_of, shifted
from .making import B, make
from .together import at_once, check_same, in_a_thread, together

_CHUNK_NBYTES = 2 << 20
_SHORTEST_RUN = 16 << 10  # bytes, that are worth a system call


def as_path(path: Any) -> str:
    try:
        text = os.fsdecode(os.fsencode(path))
    except (TypeError, UnicodeError):
        raise errors.not_a_path(path) from None
    if "\0" in text:
        raise errors.not_a_path(path)
    return text


class _File:
    """One member's side of it. Errors name the path as the program gave it."""

    def __init__(self, team: Team, path: str, verb: str, undo: Undo) -> None:
        self._world_pe = team._members.placement.my_pe
        self._path, self._verb = path, verb
        with self._reporting():
            self._real_path = os.path.realpath(path)  # the program may change its directory
        self._is_called_off = threading.Event()
        undo.append(self._is_called_off.set)

    @contextlib.contextmanager
    def _reporting(self, if_missing: str = "") -> Iterator[None]:
        try:
            yield
        except PgasError:
            raise
        except OSError as error:
            advice = if_missing * (error.errno == errno.ENOENT)
            raise errors.cannot(self._verb, self._world_pe, self._path, error, advice) from None

    def _check_plain(self, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode):
            raise _os_error(errno.EISDIR)
        if not stat.S_ISREG(status.st_mode):
            raise errors.not_a_plain_file(self._path)

    def _share(self, array: Blocks, header: npy.Header) -> Iterator[tuple[Box, Array | None]]:
        """Boxes of the file's shape. Each comes with its elements, if it is of this block."""
        order = slice(None, None, -1 if header.is_fortran else 1)
        team, most = array.team, _CHUNK_NBYTES // header.dtype.itemsize
        largest = array.slices(0)[order]
        lengths, n_outer = shape_of(largest), header.n_outer_axes(largest)
        run_nbytes = math.prod(lengths[n_outer:]) * header.dtype.itemsize
        share: Iterator[tuple[Box, Array | None]]
        if math.prod(lengths[:n_outer]) <= 1 or run_nbytes >= _SHORTEST_RUN:
            own, local = array.slices()[order], array.local.T if header.is_fortran else array.local
            share = ((shifted(box, own), local[box]) for box in chunks(local.shape, most))
        else:
            boxes = chunks(header.file_shape, min(most, -(-array.size // team.n_pes)))
            share = ((box, None) for i, box in enumerate(boxes) if i % team.n_pes == team.my_pe)
        return (each for each in share if not self._is_called_off.is_set())


class _Buffer:
    """For the chunks that are not in memory as they are in the file."""

    def __init__(self, header: npy.Header) -> None:
        self._flat = np.zeros(max(1, _CHUNK_NBYTES // header.dtype.itemsize), header.dtype)

    def stand_in(self, box: Box, own: Array | None) -> Array:
        if own is not None and own.flags.c_contiguous and own.dtype == self._flat.dtype:
            return own
        return self._flat[: math.prod(shape_of(box))].reshape(shape_of(box))


def _move_runs(
    header: npy.Header, box: Box, chunk: Array, move: Callable[[memoryview, int], int]
) -> None:
    data = chunk.reshape(-1).view(np.uint8).data
    run_nbytes = math.prod(chunk.shape[header.n_outer_axes(box) :]) * chunk.itemsize
    for i, offset in enumerate(header.run_offsets(box)):
        run, done = data[i * run_nbytes : (i + 1) * run_nbytes], 0
        while done < run_nbytes:
            done += move(run[done:], offset + done)


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Saving(_File):
    """The members write a draft beside the path, and the first then renames it."""

    _draft: Draft

    def __init__(self, array: Blocks, path: str, undo: Undo) -> None:
        super().__init__(array.team, path, "write", undo)
        self._array, self._undo = array, undo
        self._text = npy.format_header(array.shape, array.dtype)
        self._header = npy.Header(array.shape, False, array.dtype, len(self._text))

    def run(self) -> Script[None]:
        team = self._array.team

        def by_the_first(function: Callable[[], None]) -> Script[None]:
            return in_a_thread(team, function) if team.my_pe == 0 else at_once(lambda: None)

        token, *_ = yield new_token()
        self._draft = Draft(self._real_path, token)
        # On every member, since any may be the last one left
        self._undo.append(self._draft.discard)
        yield from together(by_the_first(self._begin))
        yield from together(in_a_thread(team, self._write))
        yield from together(by_the_first(self._publish))

    def _old_mode(self) -> int | None:
        """A rename would replace even what np.save could not write to."""
        if not os.path.basename(self._path):
            raise _os_error(errno.EISDIR if self._path else errno.ENOENT)
        try:
            self._check_plain(status := os.stat(self._real_path))
        except FileNotFoundError:
            return None
        if not os.access(self._real_path, os.W_OK):
            raise _os_error(errno.EACCES)
        return stat.S_IMODE(status.st_mode)

    def _begin(self) -> None:
        with self._reporting():
            self._draft.begin(self._text, self._header.file_nbytes, self._old_mode())

    def _write(self) -> None:
        array, header, buffer = self._array, self._header, _Buffer(self._header)
        with self._reporting(errors.NOT_SHARED), open(self._draft.path, "r+b", buffering=0) as file:
            for box, own in self._share(array, header):
                chunk = buffer.stand_in(box, own)
                if own is None:
                    array[box].get(out=chunk).wait()
                elif chunk is not own:
                    chunk[...] = own
                _move_runs(header, box, chunk, lambda run, at: os.pwrite(file.fileno(), run, at))

    def _publish(self) -> None:
        with self._reporting():
            self._draft.publish()


class Loading(_File):
    """Each member reads the header, and keeps that very file open until it has its share."""

    _file: BinaryIO

    def __init__(self, team: Team, path: str, undo: Undo) -> None:
        super().__init__(team, path, "read", undo)
        self._team, self._undo = team, undo

    def run(self, kind: type[B], wishes: Wishes) -> Script[B]:
        team = self._team
        yield b""  # so the file is there, if a member wrote it before its own call
        header = check_same(team, repr(self._path), (yield from together(at_once(self._open))))
        if not header.shape:
            raise errors.holds_a_scalar(self._path)
        shape, dtype, _ = as_array_spec(header.shape, header.dtype.newbyteorder("="), CACHE_LINE)

        def fill(array: Blocks) -> Script[None]:
            return in_a_thread(team, lambda: self._read(array, header))

        return (yield from make(kind, team, self._undo, shape, dtype, wishes, fill))

    def _open(self) -> npy.Header:
        with self._reporting():
            self._check_plain(os.stat(self._real_path))  # opening a pipe would block
            self._file = open(self._real_path, "rb", buffering=0)  # noqa: SIM115 - _read closes it
            self._undo.append(self._file.close)
            return npy.read_header(self._file, self._path)

    def _read(self, array: Blocks, header: npy.Header) -> None:
        def read(run: memoryview, offset: int) -> int:
            if nbytes := os.preadv(self._file.fileno(), [run], offset):
                return nbytes
            raise errors.is_truncated(self._path, offset, header.file_nbytes)

        with self._reporting(), self._file:
            buffer = _Buffer(header)
            for box, own in self._share(array, header):
                chunk = buffer.stand_in(box, own)
                _move_runs(header, box, chunk, read)
                if own is None and header.is_fortran:
                    array[box[::-1]].put(chunk.T).wait()
                elif own is None:
                    array[box].put(chunk).wait()
                elif chunk is not own:
                    own[...] = chunk
