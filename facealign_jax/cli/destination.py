"""Where rows go: a stream, or a file that survives an interruption and is taken up again."""

import contextlib
import hashlib
import itertools
import json
import logging
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import filelock

from facealign_jax.core.drafts import create_like, replace
from facealign_jax.core.errors import InputError
from facealign_jax.data.folders import shortened

log = logging.getLogger(__name__)


class Progress(NamedTuple):
    """How many inputs are `done`, what was wrong with them, and the `state` from which the next goes on."""

    done: int = 0
    errors: tuple[str, ...] = ()
    state: Any = None


class Stream:
    """Standard output, a pipe or a device."""

    def __init__(self, file: BinaryIO, header: bytes) -> None:
        self.progress, self.name, self._file = Progress(), None, file
        self.write(header)

    def write(self, lines: bytes) -> None:
        self._file.write(lines)
        self._file.flush()

    def mark(self, index: int, errors: list[str], files: list[Path], state: Any = None) -> None:
        """Records nothing, since a stream can't be resumed."""


class PartialFile:
    """Rows gather in a visible file beside the result. A hidden journal says how far they are complete.

    The journal's first line names that file. Each further line has an input's digest, the file's length and
    checksum after it, and the chips and other files that it gave.
    """

    def __init__(self, result: Path, journal: Path, header: bytes, inputs: list[str]) -> None:
        self._journal_path, self._header, self._inputs = journal, header, list(map(_digest, inputs))
        self.has_errors, self._size, self._checksum = False, 0, 0
        create_like(journal, result)
        with contextlib.ExitStack() as stack:
            self._journal = stack.enter_context(journal.open("r+b"))
            self.path = self._own_path(result)
            create_like(self.path, result)
            self._file = stack.enter_context(self.path.open("r+b", buffering=0))
            self.progress = self._resume()
            self._files = stack.pop_all()

    @property
    def has_rows(self) -> bool:
        return self._size > len(self._header)

    @property
    def name(self) -> str:
        return str(self.path)

    def write(self, lines: bytes) -> None:
        lines = lines if self._size else self._header + lines
        written = 0
        try:
            while written < len(lines):
                written += self._file.write(lines[written:])
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.name) from error
        self._size, self._checksum = self._size + written, zlib.crc32(lines, self._checksum)

    def mark(self, index: int, errors: list[str], files: list[Path], state: Any = None) -> None:
        """Records that an input is done or, with a `state`, how to go on with it."""
        self.has_errors |= bool(errors)
        self._record([self._inputs[index], self._size, self._checksum, errors, list(map(str, files)), state])

    def close(self) -> None:
        """Cuts off a half-written row."""
        with contextlib.suppress(OSError), self._files:
            self._file.truncate(self._size)
            os.fsync(self._file.fileno())

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self._journal_path.unlink(missing_ok=True)

    def _record(self, entry: object) -> None:
        self._journal.write(json.dumps(entry).encode() + b"\n")
        self._journal.flush()

    def _own_path(self, result: Path) -> Path:
        """The file that the journal names, or else the first free name."""
        with contextlib.suppress(TypeError, ValueError):
            if (path := result.with_name(json.loads(self._journal.readline()))).is_file():
                return path
        stem = shortened(result.stem)
        for number in itertools.count(1):
            path = result.with_name(f"{stem}.partial{number if number > 1 else ''}{result.suffix}")
            if not os.path.lexists(path):
                break
            log.warning("%s is left as it is, since it is not from this command", path)
        # A journal whose file is gone would otherwise claim this one.
        for other in result.parent.glob(".*.progress"):
            with contextlib.suppress(OSError, ValueError), other.open("rb") as file:
                if other != self._journal_path and json.loads(file.readline()) == path.name:
                    other.unlink()
        self._journal.seek(0)
        self._journal.truncate()
        self._record(path.name)
        return path

    def _resume(self) -> Progress:
        """Keeps the rows up to the first input that is new, has changed or has lost a file."""
        progress, end = Progress(), self._journal.tell()
        # The inputs may end before the journal does, and a kill may have torn its last line.
        with contextlib.suppress(IndexError, TypeError, ValueError):
            while (line := self._journal.readline()).endswith(b"\n"):
                digest, size, checksum, errors, files, state = json.loads(line)
                lines = self._file.read(size - self._size)
                if digest != self._inputs[progress.done] or zlib.crc32(lines, self._checksum) != checksum:
                    break
                if not all(map(os.path.isfile, files)):
                    break
                self._size, self._checksum, end = size, checksum, self._journal.tell()
                progress = Progress(progress.done + (state is None), (*progress.errors, *errors), state)
        for file, size in ((self._journal, end), (self._file, self._size)):
            file.seek(size)
            file.truncate()
        self.has_errors = bool(progress.errors)
        return progress


Destination = Stream | PartialFile


def check_replaceable(path: Path) -> None:
    """Refuses to replace anything but earlier JSON lines, as another file may be someone's annotations."""
    if _is_stream(path):
        return
    if path.exists() and not path.suffix.lower() == path.resolve().suffix.lower() == ".jsonl":
        found = f"leads to {path.resolve()}, which" if path.is_symlink() else "exists, and"
        raise InputError(f"{path}: {found} won't be overwritten; name a .jsonl file or a new .csv file")
    if path.suffix.lower() not in ("", ".jsonl", ".json", ".csv"):
        raise InputError(f"{path}: name a .jsonl file or a new .csv file")


@contextlib.contextmanager
def opening(path: Path | None, header: bytes, command: str, inputs: list[str]) -> Iterator[Destination]:
    """Standard output, or a file that appears at `path` once the block has ended.

    A run goes on from an earlier one of the same `command`, as far as their `inputs` are the same.
    """
    if path is None or _is_stream(path):
        with path.open("wb") if path else contextlib.nullcontext(sys.stdout.buffer) as file:
            yield Stream(file, header)
        return
    check_replaceable(path)
    result = Path(os.path.realpath(path)) if path.is_symlink() else path
    before, journal = _stamp(result), result.with_name(f".{_digest(command + result.name)}.progress")
    result.parent.mkdir(parents=True, exist_ok=True)
    with _locked(journal.with_suffix(".lock"), path):
        partial = PartialFile(result, journal, header, inputs)
        try:
            with contextlib.closing(partial):
                if partial.progress != Progress():
                    done = partial.progress.done
                    log.warning("going on from %s: %d of %d inputs are done", partial.path, done, len(inputs))
                yield partial
                partial.write(b"")  # the header, if no row has brought it
            if partial.has_rows or not partial.has_errors:
                if _stamp(result) not in (before, None):
                    raise InputError(f"{path}: appeared or changed during the run, and won't be overwritten")
                replace(result, partial.path)
            elif before and len(inputs) > 1:
                log.warning("%s is left as it was, as there are no rows", path)
        except BaseException:
            if partial.has_rows:
                log.warning("the finished rows are in %s; the same command goes on from there", partial.path)
            else:
                partial.discard()
            raise
        partial.discard()


@contextlib.contextmanager
def _locked(lock: Path, result: Path) -> Iterator[None]:
    try:
        held = filelock.FileLock(lock, timeout=0).acquire()
    except filelock.Timeout:
        raise InputError(f"{result}: the same command is writing it just now") from None
    try:
        with held:
            yield
    finally:
        with contextlib.suppress(OSError):
            lock.unlink()


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _stamp(path: Path) -> tuple[int, ...] | None:
    status = path.lstat() if os.path.lexists(path) else None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
