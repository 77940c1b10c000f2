"""All that a setting means, said once, beside its field. Everything else is derived from this."""

import dataclasses
import functools
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from trtbench import codec
from trtbench.errors import InputError

S = TypeVar("S", bound="Settings")

# What a backend, or the model itself, must offer for a setting to apply.
Capability = Literal["gpu", "streams", "engine", "plan", "builder", "provider"]
# What a difference between two sides does. An `as-run` setting is judged by what was really done,
# as the run's method and shapes record it.
Comparability = Literal["refused", "shown", "as-run", "ignored"]


@dataclass(frozen=True)
class Flag:
    """A switch has no `metavar`, and turns its default over.

    The parsed values of a flag that `repeats` make a list, and are joined if each is a list. Those
    of one that `sweeps` are each a case, which is named with that word and by `show`. `file` says
    what is done with the path that it gives, unless that is one of its `words`. `field` and `group`
    are filled in from the declaration.
    """

    name: str
    help: str = dataclasses.field(compare=False)  # a command may word these two for itself
    metavar: str | None = dataclasses.field(default=None, compare=False)
    parse: Callable[[str], Any] = str
    repeats: bool = False
    sweeps: str | None = None
    show: Callable[[Any], str] = str
    file: Literal["read", "written", "log", "cache"] | None = None
    words: tuple[str, ...] = ()
    field: str = ""
    group: str = ""


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """`group` is the flag's place in the help, and `within` bounds a number.

    With `replay`, a stored result's value is used again for the engine that is compared with it. A
    result may come from anyone, so nothing that loads code or writes a file may have it. With
    `rebuild`, an ONNX model's engine depends on the value.
    """

    default: Any
    flag: Flag
    group: str
    needs: Capability | None
    replay: bool
    comparability: Comparability
    rebuild: bool
    within: tuple[float, float] | None = None
    choices: Callable[[], tuple[str, ...]] | None = None
    hint: Any = None

    def checked(self, value: Any, where: str, typed: bool = False) -> Any:
        """`value` in its field's type, or an error that calls it `where` and is as `typed`."""
        if typing.get_origin(self.hint) is tuple and isinstance(value, list | tuple):
            value = tuple(codec.coerce(typing.get_args(self.hint)[0], x, where) for x in value)
        value = codec.coerce(self.hint, value, where)
        if self.within and isinstance(value, int | float):
            least, most = self.within
            if not least <= value <= most:
                bound = f"at least {least:g}" if value < least else f"at most {most:,}"
                if typed and self.flag.metavar == "PERCENT":
                    span = f"from {least * 100:g}% to {most * 100:,}%"
                    raise InputError(f"{where} must be {span}, not {value * 100:g}%.")
                raise InputError(f"{where} must be {bound}, not {value:,}.")
        if self.choices and value is not None:
            for word in [value] if isinstance(value, str) else value:
                codec.coerce(Literal[self.choices()], word, where)
        return value


def setting(default: Any, flag: Flag, **meaning: Any) -> Any:
    """A dataclass field. `meaning` is the rest of a Declaration, of which nothing has a default."""
    metadata = {"declaration": Declaration(default=default, flag=flag, **meaning)}
    if default == {}:
        return dataclasses.field(default_factory=dict, hash=False, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def derived() -> Any:
    """A field that follows from the others, and so has no flag."""
    return dataclasses.field(default=None, metadata={"derived": True})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks every field's type and range, and turns lists into tuples and paths into text."""

    def __post_init__(self) -> None:
        cls: type = type(self)
        declared = declarations(cls)
        for name, value in vars(self).items():
            own = declared.get(name)
            value = (
                own.checked(value, name)
                if own
                else codec.coerce(codec.hints(cls)[name], value, name)
            )
            object.__setattr__(self, name, value)


@functools.cache
def declarations(cls: type) -> dict[str, Declaration]:
    """Of a class of settings and those within it, by dotted path: `context.allocation`."""
    return dict(_declared(cls, ""))


def _declared(cls: type, prefix: str) -> Iterator[tuple[str, Declaration]]:
    for field in dataclasses.fields(cls):
        path, hint = prefix + field.name, codec.hints(cls)[field.name]
        if own := field.metadata.get("declaration"):
            flag = dataclasses.replace(own.flag, field=path, group=own.group)
            yield path, dataclasses.replace(own, flag=flag, hint=hint)
        elif dataclasses.is_dataclass(hint):
            yield from _declared(typing.cast(type, hint), f"{path}.")
        elif "derived" not in field.metadata:
            raise TypeError(f"{cls.__name__}.{field.name} must be declared with setting().")


def value_at(settings: Settings, path: str) -> Any:
    return functools.reduce(getattr, path.split("."), settings)


@functools.cache
def _defaults(cls: type) -> object:
    return cls()


def changed(settings: Settings) -> dict[str, Any]:
    """The fields that are not at their defaults, by dotted path."""
    cls: type = type(settings)
    found: dict[str, Any] = {}
    for name, value in vars(settings).items():
        if isinstance(value, Settings):
            found |= {f"{name}.{path}": item for path, item in changed(value).items()}
        elif value != getattr(_defaults(cls), name):
            found[name] = value
    return found


def from_paths(cls: type[S], values: Mapping[str, Any]) -> S:
    """The settings that have these values. It undoes `changed`."""
    tree: dict[str, Any] = {}
    for path, value in values.items():
        group, _, name = path.rpartition(".")
        (tree.setdefault(group, {}) if group else tree)[name] = value
    return codec.decode(cls, tree)
