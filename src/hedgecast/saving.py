"""Versioned JSON for every fitted object. Nothing in a file is ever run as code."""

import base64
import contextlib
import hashlib
import inspect
import json
import os
import secrets
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hedgecast
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import plain

FORMAT = "hedgecast"
VERSION = 2
LONGEST_READABLE_ARRAY = 4096


class Saveable(ABC):
    """An object that is its constructor's arguments, kept under the same names, and what it has learned."""

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    @abstractmethod
    def _dump(self) -> dict[str, Any]:
        """What has been learned: plain values, arrays and other saveable objects."""

    @abstractmethod
    def _restore(self, state: dict[str, Any]) -> None:
        """Take back what `_dump` gave, checking all that a kernel would rely on."""

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = (f"{k}={v!r}" for k, v in self._settings().items() if repr(v) != repr(defaults[k].default))
        return f"{type(self).__name__}({', '.join(shown)})"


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
    if not condition:
        raise InputError(problem)


def _encode(value: Any) -> Any:
    if isinstance(value, Saveable):
        name = type(value).__name__
        require(
            name in hedgecast.__all__ and getattr(hedgecast, name) is type(value),
            f"only hedgecast's own classes can be saved, not {name}",
        )
        return {"$": name, "settings": value._settings(), "state": value._dump()}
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


def _decode(fields: dict[str, Any]) -> Any:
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
    cls = getattr(hedgecast, kind) if kind in hedgecast.__all__ else None
    if not (isinstance(cls, type) and issubclass(cls, Saveable)):
        raise InputError(f"{kind!r} is not a class that this release can load")
    obj = cls(**fields["settings"])
    obj._restore(fields["state"])
    return obj


def _canonical(tree: Any) -> str:
    return json.dumps(tree, default=_encode, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def dumps(obj: Saveable) -> str:
    require(
        isinstance(obj, Saveable), f"a {type(obj).__name__} cannot be saved as JSON (a scikit-learn model needs pickle)"
    )
    body = _canonical(obj)
    limits.within(len(body), limits.MODEL_FILE_BYTES - 200, "bytes of state", "let open forecasts expire")
    return f'{{"format":"{FORMAT}","version":{VERSION},"sha256":"{_checksum(body)}","object":{body}}}\n'


def loads(text: str | bytes, source: str) -> Any:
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
        obj = json.loads(body, object_hook=_decode)
        require(isinstance(obj, Saveable), "it holds no model")
    except InputError as error:
        raise InputError(f"{source} is not a usable hedgecast model: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{source} is damaged, or is not a hedgecast model ({error!r:.150})") from None
    return obj


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft path that takes the place of `path`, whole, only if the block succeeds."""
    target = Path(path).resolve()
    require(target.parent.is_dir(), f"cannot write {path}: the folder {target.parent} does not exist")
    require(target.is_file() or not target.exists(), f"cannot write {path}: it is not an ordinary file")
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
    """
    text = dumps(obj)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. A damaged, edited or newer file raises `InputError`."""
    file = Path(path)
    limits.within(file.stat().st_size, limits.MODEL_FILE_BYTES, f"bytes in {path}", "is it a saved model?")
    return loads(file.read_bytes(), str(path))
