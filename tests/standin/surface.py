"""`python surface.py MODULE` prints a module's public names and its classes', as JSON.

A function has the least and most arguments of each of its forms, and anything else has null. A
name that can be assigned to is there a second time, with `=` after it.
"""

import ast
import contextlib
import enum
import importlib
import inspect
import json
import re
import sys


def arities(value, is_method):
    """The least and most arguments of each form, which pybind11 lists in the docstring."""
    if inspect.isfunction(value):
        parameters = list(inspect.signature(value).parameters.values())[is_method:]
        if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
            return None
        needed = sum(parameter.default is parameter.empty for parameter in parameters)
        return [[needed, len(parameters)]]
    forms = []
    name = getattr(value, "__name__", "")
    for text in re.findall(rf"^(?:\d+\. )?{name}\((.*)\) -> ", str(value.__doc__), re.MULTILINE):
        with contextlib.suppress(SyntaxError):
            plain = re.sub(r"<[^<>]*>", "0", re.sub(r"\w+(::\w+)+", "x", text))
            given = ast.parse(f"def _({plain}): ...").body[0].args
            most = len(given.args) - is_method
            if not given.vararg:
                forms.append([most - len(given.defaults), most])
    return forms or None


def members_of(name, kind):
    is_enum = issubclass(kind, enum.Enum)
    members = kind.__members__ if is_enum else dir(kind)
    for member in members:
        value = getattr(kind, member)
        if member == "__init__" and inspect.isroutine(value):
            if forms := arities(value, True):
                yield f"{name}.{member}", forms
        elif not member.startswith("_"):
            yield f"{name}.{member}", arities(value, True) if inspect.isroutine(value) else None
            is_plain = not is_enum and not callable(value) and not isinstance(value, property)
            if is_plain or getattr(value, "fset", None):
                yield f"{name}.{member}=", None


module = importlib.import_module(sys.argv[1])
names = {}
for name in dir(module):
    value = getattr(module, name)
    home = getattr(value, "__module__", None) or ""
    if name.startswith("_") or isinstance(value, type(sys)) or home in ("types", "collections"):
        continue
    if home == "world" or name == "SETTINGS":
        continue
    names[name] = arities(value, False) if inspect.isroutine(value) else None
    if isinstance(value, type):
        names |= members_of(name, value)
print(json.dumps(names))
