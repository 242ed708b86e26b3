"""Finding the files that a name stands for, and unpacking them."""

import glob
import re
import shutil
import sys
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import pyarrow as pa

from hedgecast.inputs import InputError

COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2"}
ZIP = b"PK\x03\x04"
IN_A_WORKBOOK = {"[Content_Types].xml", "mimetype"}
NO_FOLDER_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Source:
    """A file, the `name` that messages call it by, and the columns that folders such as `day=3` give its rows."""

    name: str
    path: Path
    folder: dict[str, str | None] = field(default_factory=dict)


def sources_of(pattern: str, scratch: Path) -> list[Source]:
    """The files of a name, a glob, a folder or `-`. What comes through a pipe is copied, to be read again."""
    path = Path(pattern)
    if pattern == "-" or path.is_fifo() or path.is_char_device():
        with sys.stdin.buffer if pattern == "-" else path.open("rb") as pipe:
            return [Source("standard input" if pattern == "-" else pattern, _copied(pipe, scratch / "piped"))]
    if path.is_file():
        return [Source(pattern, path)]
    if path.is_dir():
        # Spark and Hive mark what is not data with a leading dot or underscore.
        found = [file for file in path.rglob("*") if not any(part[0] in "._" for part in file.relative_to(path).parts)]
    else:
        found = [Path(name) for name in glob.glob(pattern, recursive=True)]  # noqa: PTH207
    files = sorted((file for file in found if file.is_file() and file.name != "_SUCCESS"), key=_natural_order)
    if not files:
        raise InputError(f"the folder {pattern} has no files" if path.is_dir() else f"there is no file {pattern}")
    return [Source(str(file), file, _folder_columns(file)) for file in files]


def unpacked(source: Source, target: Path) -> Path:
    """The file itself or, if it is compressed or zipped, what it holds, written to `target`."""
    start = first_bytes(source.path)
    try:
        for mark, compression in COMPRESSIONS.items():
            if start.startswith(mark):
                with pa.input_stream(source.path.open("rb"), compression) as stream:
                    return _copied(stream, target)
        if start.startswith(ZIP):
            with zipfile.ZipFile(source.path) as archive:
                if not IN_A_WORKBOOK & set(archive.namelist()):
                    return _copied(archive.open(_only_member(archive, source.name)), target)
    except (OSError, zipfile.BadZipFile, RuntimeError, zlib.error) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"{source.name} is damaged, locked or cut short: {error}") from None
    return source.path


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell its format by. Its name cannot be trusted, and standard input has none."""
    with path.open("rb") as stream:
        return stream.read(8)


def is_tar(path: Path) -> bool:
    """Whether a file is an archive of that kind."""
    with path.open("rb") as stream:
        return stream.read(263)[256:] in (b"\0ustar\0", b"\0ustar ")


def _natural_order(file: Path) -> list[str | int]:
    """Numbers in a name go by their value, so that month=2 comes before month=10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", str(file)))]


def _only_member(archive: zipfile.ZipFile, name: str) -> str:
    members = [
        member
        for member in archive.namelist()
        if not (member.endswith("/") or member.startswith("__MACOSX") or Path(member).name.startswith("."))
    ]
    if len(members) != 1:
        raise InputError(f"{name} holds {len(members)} files ({members!r:.200}): unpack it, and name the ones to read")
    return members[0]


def _copied(stream: IO[bytes], target: Path) -> Path:
    with target.open("wb") as copy:
        shutil.copyfileobj(stream, copy, 1 << 20)
    return target


def _folder_columns(file: Path) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in file.absolute().parent.parts if "=" in folder[1:])
    return {unquote(name): None if value == NO_FOLDER_VALUE else unquote(value) for name, value in pairs}
