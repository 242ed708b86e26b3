"""Versioned JSON for every fitted object. Nothing in a file is ever run as code."""

import base64
import contextlib
import functools
import hashlib
import inspect
import json
import os
import re
import secrets
import shutil
import sqlite3
import sys
from abc import ABCMeta, abstractmethod
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import hedgecast
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import plain

FORMAT = "hedgecast"
ARCHIVE_MARK = b"hedgecast archive"  # A key in the metadata of a Parquet file.
SMALLEST_DATABASE = 512  # Bytes. SQLite takes a shorter file for an empty database.
VERSION = 4
LONGEST_READABLE_ARRAY = 4096
PLAIN_KINDS = ("float64", "int64", "timedelta")


class _HidesInternals(ABCMeta):
    """Keeps out of `help()` each method whose docstring, or that of one it overrides, begins with "Internal."."""

    def __dir__(cls) -> list[str]:
        def is_internal(name: str) -> bool:
            versions = (vars(parent)[name] for parent in cls.__mro__ if name in vars(parent))
            return any((version.__doc__ or "").startswith("Internal.") for version in versions)

        return [name for name in super().__dir__() if not is_internal(name)]


@functools.cache
def _setting_names(cls: type) -> frozenset[str]:
    return frozenset(inspect.signature(cls).parameters)


class Saveable(metaclass=_HidesInternals):
    """An object that is its constructor's arguments, kept under the same names, and what it has learned.

    Each of those arguments is set once, since what is learned was laid out for it.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _setting_names(type(self)):
            is_read_only = getattr(getattr(type(self), name, None), "fset", True) is None  # A property.
            if is_read_only or (name in vars(self) and not np.array_equal(value, vars(self)[name])):
                kind = type(self).__name__
                raise InputError(f"{name} is fixed once this {kind} is made: make a new one with {name}={value!r}")
        object.__setattr__(self, name, value)

    def settings(self) -> dict[str, Any]:
        """Internal. The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    @abstractmethod
    def dump_state(self) -> dict[str, Any]:
        """Internal. What has been learned: plain values, arrays and other saveable objects."""

    @abstractmethod
    def restore_state(self, state: dict[str, Any]) -> None:
        """Internal. Take back what `dump_state` gave, checking all that a kernel would rely on."""

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = (f"{k}={v!r}" for k, v in self.settings().items() if repr(v) != repr(defaults[k].default))
        return f"{type(self).__name__}({', '.join(shown)})"


S = TypeVar("S", bound=Saveable)
_registered: dict[str, type[Saveable]] = {}


def stored_array(
    state: dict[str, Any],
    name: str,
    shape: tuple[int | None, ...],
    low: Any = -sys.float_info.max,
    high: Any = sys.float_info.max,
    dtype: Any = np.float64,
) -> NDArray[Any]:
    """A loaded array, if it has this type, range and shape (None allows any length)."""
    array = state[name]
    require(
        isinstance(array, np.ndarray)
        and array.dtype == dtype
        and array.ndim == len(shape)
        and all(wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True))
        and bool(((array >= low) & (array <= high)).all()),
        f"{name} has the wrong shape or an impossible value",
    )
    return np.asarray(array)


def require(condition: object, problem: str) -> None:
    """Raise `InputError` with this message unless the condition holds."""
    if not condition:
        raise InputError(problem)


def register(cls: type[S]) -> type[S]:
    """Let a forecaster of your own be saved, loaded and kept in a ledger. Use it as a decorator of the class.

    A file holds the class's name, and never its code, so each program that loads one must have registered it.

    Parameters
    ----------
    cls : type
        A subclass of `Forecaster`, which keeps each argument of its constructor as an attribute of the same name.

    Raises
    ------
    InputError
        If the class's name is taken, or its constructor has unnamed arguments.

    Examples
    --------
    >>> import hedgecast as hc
    >>> @hc.register
    ... class Coarse(hc.Recalibrator):
    ...     def __init__(self, *, seed=None):
    ...         super().__init__(cells=5, seed=seed)
    >>> hc.save(Coarse(seed=1), "coarse.json")
    >>> hc.load("coarse.json")
    Coarse(seed=1)
    """
    require(isinstance(cls, type) and issubclass(cls, Saveable), f"only a forecaster can be registered, not {cls!r}")
    kinds = {parameter.kind for parameter in inspect.signature(cls).parameters.values()}
    require(
        not kinds & {inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL},
        f"name each argument of {cls.__name__}, without * or **, so that a saved file can list its settings",
    )
    name = cls.__name__
    earlier = _registered.get(name, cls)
    is_taken = name in dir(hedgecast) or name in PLAIN_KINDS or earlier.__module__ != cls.__module__
    require(not is_taken, f"the name {name} is taken: give the class another")
    _registered[name] = cls
    return cls


def _class_called(name: str) -> type[Saveable] | None:
    found = getattr(hedgecast, name) if name in dir(hedgecast) else _registered.get(name)
    return found if isinstance(found, type) and issubclass(found, Saveable) else None


def _encode(value: Any) -> Any:
    if isinstance(value, Saveable):
        name = type(value).__name__
        require(
            _class_called(name) is type(value),
            f"only hedgecast's own classes, and those given to hedgecast.register, can be saved, not {name}",
        )
        return {"$": name, "settings": value.settings(), "state": value.dump_state()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "if":
        kind = "float64" if value.dtype.kind == "f" else "int64"
        if value.size <= LONGEST_READABLE_ARRAY and np.isfinite(value).all():
            return {"$": kind, "shape": value.shape, "values": value.ravel().tolist()}
        packed = value.astype(np.dtype(kind).newbyteorder("<")).tobytes()
        return {"$": kind, "shape": value.shape, "base64": base64.b64encode(packed).decode()}
    if isinstance(value, timedelta):
        return {"$": "timedelta", "seconds": value.total_seconds()}
    require(isinstance(value, np.generic), f"{value!r} cannot be saved: use text or whole numbers as labels")
    return plain(value)


def _decode(fields: dict[str, Any], version: int) -> Any:
    kind = fields.get("$")
    if kind is None:
        return fields
    if kind == "timedelta":
        return timedelta(seconds=fields["seconds"])
    if kind in ("float64", "int64"):
        if "values" in fields:
            return np.array(fields["values"], kind).reshape(fields["shape"])
        packed = np.frombuffer(base64.b64decode(fields["base64"]), np.dtype(kind).newbyteorder("<"))
        return packed.astype(kind).reshape(fields["shape"])
    cls = _class_called(kind)
    if cls is None:
        raise InputError(f"{kind!r} is not a class of this release. If it is your own, register it before loading")
    obj = cls(**fields["settings"])
    if version == VERSION:
        obj.restore_state(fields["state"])
    else:
        from hedgecast.migrate.models import restore  # It imports every class that has had another format.

        restore(obj, fields["state"])
    return obj


def _canonical(tree: Any) -> str:
    return json.dumps(tree, default=_encode, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def dumps(obj: Saveable) -> str:
    """An object as the text of a saved model."""
    require(
        isinstance(obj, Saveable), f"a {type(obj).__name__} cannot be saved as JSON (a scikit-learn model needs pickle)"
    )
    body = _canonical(obj)
    limits.within(len(body), limits.MODEL_FILE_BYTES - 200, "bytes of state", "let open forecasts expire")
    return f'{{"format":"{FORMAT}","version":{VERSION},"sha256":"{_checksum(body)}","object":{body}}}\n'


def loads(text: str | bytes, source: str) -> Any:
    """The object in the text of a saved model. Messages call that text `source`."""
    try:
        document = json.loads(text)
        require(isinstance(document, dict) and document.get("format") == FORMAT, "it is some other JSON")
        version = document["version"]
        require(
            type(version) is int and 1 <= version <= VERSION,
            f"its format version is {version!r}, and this release reads up to {VERSION}: upgrade hedgecast",
        )
        body = _canonical(document["object"])
        require(_checksum(body) == document["sha256"], "it was damaged or edited: restore it from a copy")
        obj = json.loads(body, object_hook=functools.partial(_decode, version=version))
        require(isinstance(obj, Saveable), "it holds no model")
    except InputError as error:
        raise InputError(f"{source} is not a usable hedgecast model: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{source} is damaged, or is not a hedgecast model ({error!r:.150})") from None
    return obj


def usable_text(obj: Saveable) -> str:
    """What `dumps` gives, if it can be loaded again. A setting that was changed by hand can prevent that."""
    text = dumps(obj)
    try:
        loads(text, "it")
    except InputError as error:
        raise InputError(
            f"this {type(obj).__name__} was not saved, since its settings no longer fit what it has learned "
            f"({error}). Make a new one, and do not change its settings"
        ) from None
    return text


def replaceable(path: str | os.PathLike[str]) -> Path:
    """The file that an output of this name would be. It is never a ledger, its side file or its archive."""
    _refuse_a_url(path)
    target = Path(path).resolve()
    require(target.parent.is_dir(), f"cannot write {path}: the folder {target.parent} does not exist")
    require(target.is_file() or not target.exists(), f"cannot write {path}: it is not an ordinary file")
    for database in {target, target.with_name(re.sub(r"(?<=.)-(journal|wal|shm)$", "", target.name))}:
        require(
            not _is_a_database(database),
            f"cannot write {path}: that would destroy the ledger or database {database.name}. Choose another name",
        )
    require(
        not is_an_archive(target),
        f"cannot write {path}: that would destroy the only copy of a ledger's pruned rows. Choose another name",
    )
    return target


def is_an_archive(file: Path) -> bool:
    """Whether a ledger has been pruned to this file. It must not be a database."""
    with contextlib.suppress(OSError), file.open("rb") as opened:
        if opened.read(4) == b"PAR1":
            import pyarrow.parquet as pq  # It is slow to import, and a service may never need it.

            with contextlib.suppress(ValueError):
                return ARCHIVE_MARK in (pq.read_metadata(opened).metadata or {})
    return False


def _is_a_database(file: Path) -> bool:
    """SQLite is asked, since closing a file that we had opened ourselves would drop this process's locks on it."""
    if not (file.is_file() and file.stat().st_size):
        return False
    try:
        with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_CORRUPT
    return file.stat().st_size >= SMALLEST_DATABASE


def _refuse_a_url(path: str | os.PathLike[str]) -> None:
    """Before any message can show its password."""
    require(not re.match(r"\s*[\w+:]{2,}:/", os.fspath(path)), "a URL was given where a file's name is needed")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft path that takes the place of `path`, whole, only if the block succeeds."""
    target = replaceable(path)
    draft = target.with_name(f".hedgecast-{secrets.token_hex(6)}.part")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def save(obj: Saveable, path: str | os.PathLike[str]) -> None:
    """Write a forecaster, calibrator, summary, monitor or decision to a JSON file, atomically.

    `load` gives back an object that continues exactly as this one would, random draws included.

    Raises
    ------
    InputError
        If the object cannot be saved, the folder does not exist, or the file is a ledger.

    Examples
    --------
    >>> import hedgecast as hc
    >>> hc.save(hc.Recalibrator(cells=5), "forecaster.json")
    >>> hc.load("forecaster.json")
    Recalibrator(cells=5)
    """
    text = usable_text(obj)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote.

    Raises
    ------
    InputError
        If the file is damaged, edited, or from a later release.

    Examples
    --------
    >>> import hedgecast as hc
    >>> hc.save(hc.Recalibrator(cells=5), "forecaster.json")
    >>> hc.load("forecaster.json")
    Recalibrator(cells=5)
    """
    _refuse_a_url(path)
    file = Path(path)
    limits.within(file.stat().st_size, limits.MODEL_FILE_BYTES, f"bytes in {path}", "is it a saved model?")
    return loads(file.read_bytes(), str(path))
