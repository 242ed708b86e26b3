"""Keeps out of the API page the members whose docstrings begin with "Internal.", and any that override those."""

import griffe


class HideInternal(griffe.Extension):
    def on_class_members(self, *, cls, **_):
        for name, member in list(cls.members.items()):
            if not member.is_alias and member.docstring and member.docstring.value.startswith("Internal."):
                del cls.members[name]
