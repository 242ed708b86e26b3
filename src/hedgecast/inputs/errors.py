"""What the library raises."""

import importlib
import re
from types import ModuleType


class InputError(ValueError):
    """The input cannot be used. The message names the argument, the first bad position and its value."""


class CellError(InputError):
    """One bad entry of an array. It keeps the parts apart, so that a file's reader can name the row."""

    def __init__(self, name: str, position: tuple[int, ...], value: object, rule: str) -> None:
        super().__init__(name, position, value, rule)
        self.name = name
        self.position = position
        self.value = value
        self.rule = rule

    def __str__(self) -> str:
        place = f"[{', '.join(map(str, self.position))}]" if self.position else ""
        return f"{self.name}{place} is {self.value!r}, but {self.rule}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'this needs the {extra} extra: in a clone of hedgecast, run pip install ".[{extra}]"'
        ) from error


def without_passwords(text: str) -> str:
    """A URL or a message, with any password of a URL in it taken out. As a path, a URL has lost one of its slashes."""
    return re.sub(r"(?<=password=)[^&\s]*", "***", re.sub(r"(\w\w:/+[^:/@\s]*):\S*@", r"\1@", text))
