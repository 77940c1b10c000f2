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
    """How a setting is written on the command line, and as a key of a suite or a pipeline."""

    name: str  # with its dashes
    # The help's text, and its word for the value. A command may word these two for itself.
    help: str = dataclasses.field(compare=False)
    metavar: str | None = dataclasses.field(default=None, compare=False)  # None for a switch
    parse: Callable[[str], Any] = str  # reads the text of one use
    repeats: bool = False  # its uses make a list, and are joined if each is a list
    sweeps: str | None = None  # each value is a case of its own, whose name has this word
    show: Callable[[Any], str] = str  # writes a value in such a name
    file: Literal["read", "written", "log", "cache"] | None = None  # what is done with its path
    words: tuple[str, ...] = ()  # the values that are no path
    field: str = ""  # its setting's dotted path, which is filled in from the declaration
    group: str = ""  # its place in the help, likewise


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """All that one setting means."""

    default: Any  # a switch turns it over
    flag: Flag  # how it is given
    group: str  # the flag's place in the help
    needs: Capability | None  # None if it applies to every model
    # A stored result's value is used again for the engine that is compared with it. A result may
    # come from anyone, so nothing that loads code or writes a file may have this.
    replay: bool
    comparability: Comparability  # what it does when two sides differ in it
    rebuild: bool  # an ONNX model's engine depends on the value
    within: tuple[float, float] | None = None  # a number's least and most
    choices: Callable[[], tuple[str, ...]] | None = None  # gives the words that it allows
    hint: Any = None  # its field's type, which is filled in from the class

    def checked(self, value: Any, where: str, typed: bool = False) -> Any:
        """`value` in its field's type, or an error that calls it `where`.

        If it was `typed` as a flag, the error speaks in the flag's unit.
        """
        if typing.get_origin(self.hint) is tuple and isinstance(value, list | tuple):
            item_type = typing.get_args(self.hint)[0]
            value = tuple(codec.coerce(item_type, item, where) for item in value)
        value = codec.coerce(self.hint, value, where)
        if self.within and isinstance(value, int | float):
            in_percent = typed and self.flag.metavar == "PERCENT"
            _check_range(value, self.within, where, in_percent)
        if self.choices and value is not None:
            words = [value] if isinstance(value, str) else value
            for word in words:
                codec.coerce(Literal[self.choices()], word, where)
        return value


def _check_range(value: float, within: tuple[float, float], where: str, in_percent: bool) -> None:
    least, most = within
    if least <= value <= most:
        return
    if in_percent:
        span = f"from {least * 100:g}% to {most * 100:,}%"
        raise InputError(f"{where} must be {span}, not {value * 100:g}%.")
    bound = f"at least {least:g}" if value < least else f"at most {most:,}"
    raise InputError(f"{where} must be {bound}, not {value:,}.")


def setting(default: Any, flag: Flag, **meaning: Any) -> Any:
    """A dataclass field. `meaning` is the rest of a Declaration, of which nothing has a default."""
    metadata = {"declaration": Declaration(default=default, flag=flag, **meaning)}
    if default == {}:
        return dataclasses.field(default_factory=dict, hash=False, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def derived(compare: bool = True) -> Any:
    """A field that follows from the others, and so has no flag."""
    return dataclasses.field(default=None, compare=compare, metadata={"derived": True})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The base of every class of settings.

    It checks every field's type and range, and turns lists into tuples and paths into text.
    """

    def __post_init__(self) -> None:
        cls: type = type(self)
        declared = declarations(cls)
        for name, value in vars(self).items():
            if name in declared:
                value = declared[name].checked(value, name)
            else:
                value = codec.coerce(codec.hints(cls)[name], value, name)
            object.__setattr__(self, name, value)


@functools.cache
def declarations(cls: type) -> dict[str, Declaration]:
    """A class's declarations and those of its parts, by dotted path: `context.allocation`."""
    return dict(_declared(cls, ""))


def _declared(cls: type, prefix: str) -> Iterator[tuple[str, Declaration]]:
    for field in dataclasses.fields(cls):
        path = prefix + field.name
        hint = codec.hints(cls)[field.name]
        if declaration := field.metadata.get("declaration"):
            flag = dataclasses.replace(declaration.flag, field=path, group=declaration.group)
            yield path, dataclasses.replace(declaration, flag=flag, hint=hint)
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
    values: dict[str, Any] = {}
    for name, value in vars(settings).items():
        if isinstance(value, Settings):
            values |= {f"{name}.{path}": item for path, item in changed(value).items()}
        elif value != getattr(_defaults(cls), name):
            values[name] = value
    return values


def from_paths(cls: type[S], values: Mapping[str, Any]) -> S:
    """The settings that have these values. It undoes `changed`."""
    tree: dict[str, Any] = {}
    for path, value in values.items():
        group, _, name = path.rpartition(".")
        if group:
            tree.setdefault(group, {})[name] = value
        else:
            tree[name] = value
    return codec.decode(cls, tree)
