"""How the site's generator reads our docstrings, for the API pages."""

import re

import griffe

# Two or more names on one line, then perhaps their type, and then the indented text that describes them.
SHARED_ENTRY = re.compile(r"^(\w+(?:, \w+)+)( : .*)?\n((?:    .*\n?)+)", re.MULTILINE)
CHOICES = re.compile(r"(?<= : )\{(.*?)\}")
PARAMETERS = re.compile(r"^Parameters\n-+\n(?:.+\n?)+", re.MULTILINE)


class HideInternal(griffe.Extension):
    """Leaves out the members whose docstrings begin with "Internal.", and any that override those."""

    def on_class_members(self, *, cls, **_):
        for name, member in list(cls.members.items()):
            if not member.is_alias and member.docstring and member.docstring.value.startswith("Internal."):
                del cls.members[name]


class KeepDefaults(griffe.Extension):
    """Rewrites two kinds of entry for which the generator would show a default that the signature does not have.

    Arguments that share a line would all get the first one's, and one with choices would get the first choice.
    """

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = PARAMETERS.sub(plainly, obj.docstring.value)


class SpellArrayLike(griffe.Extension):
    """The generator reads a type as Python, and would show "array-like" as a subtraction."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"( : .*)array-like", r"\1ArrayLike", obj.docstring.value)


def plainly(section):
    text = CHOICES.sub(lambda choices: choices[1].replace(", ", " or "), section[0])
    return SHARED_ENTRY.sub(one_entry_each, text)


def one_entry_each(entry):
    names, kind, text = entry.groups("")
    return "".join(f"{name}{kind}\n{text.rstrip()}\n" for name in names.split(", "))
