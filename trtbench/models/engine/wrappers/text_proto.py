"""Protobuf's text format, in which Triton's and nvinferserver's configs are written."""

import re
from dataclasses import dataclass, field

from .extent import printable

_TOKEN = re.compile(r"""#.*|"[^"\n]*"|'[^'\n]*'|[\w.+-]+|[][{}<>]""")


@dataclass
class Message:
    """A message's fields. Any may be repeated, so each name has a list."""

    values: dict[str, list[str]] = field(default_factory=dict)  # the scalars, as text
    messages: dict[str, list["Message"]] = field(default_factory=dict)  # the nested messages

    def value(self, name: str) -> str:
        """The last one, or the empty text."""
        return self.values.get(name, [""])[-1]

    def message(self, name: str) -> "Message":
        """The last one, or an empty one."""
        return self.messages.get(name, [Message()])[-1]


def parse(text: str) -> Message:
    """The message in a text. It needs no schema, and passes over what it cannot read."""
    message = top = Message()
    outer: list[tuple[Message, str, bool]] = []  # what to go back to as each message closes
    name = ""  # the field whose value comes next
    in_list = False  # whether several do
    for token in _TOKEN.findall(text):
        if token.startswith("#"):
            continue
        if token in ("{", "<"):
            inner = Message()
            message.messages.setdefault(name, []).append(inner)
            outer.append((message, name if in_list else "", in_list))
            message, name, in_list = inner, "", False
        elif token in ("}", ">"):
            message, name, in_list = outer.pop() if outer else (top, "", False)
        elif token == "[":
            in_list = True
        elif token == "]":
            name, in_list = "", False
        elif name:
            value = token[1:-1] if token[0] in "\"'" else token
            message.values.setdefault(name, []).append(printable(value.encode()))
            name = name if in_list else ""
        elif token[0] not in "\"'":
            name = token
    return top
