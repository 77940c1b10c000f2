"""Which output of a model becomes which input: as --feed says, or by the usual names of state."""

import re
from collections.abc import Iterable, Mapping, Sequence

from trtbench.errors import InputError, suggest
from trtbench.spec.shapes import matches

_STATE = re.compile(r"past|present|cache|(?<!hidden_)state|(?<![a-z])kv", re.IGNORECASE)
# Words that tell a state's input from its output.
_TENSES = frozenset((
    "past", "present", "in", "out", "input", "output", "new", "next", "prev", "old", "updated", "n",
))  # fmt: skip


def _stem(name: str) -> tuple[str, ...]:
    """The words of a name that a state's input and its output share."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("key_values", "")
    return tuple(word for word in re.findall(r"[a-z]+|\d+", spaced) if word not in _TENSES)


def usual_links(inputs: Iterable[str], outputs: Iterable[str]) -> dict[str, str]:
    """For each input that looks like state, as `past_key_values.0.key` does, its output."""
    by_stem = {_stem(name): name for name in outputs if _STATE.search(name)}
    states = filter(_STATE.search, inputs)
    return {name: by_stem[_stem(name)] for name in states if _stem(name) in by_stem}


def paired(source: str, target: str, outputs: Sequence[str], inputs: Sequence[str]) -> dict[str, str]:
    """Each input that `target` matches, with the output in which `*` stands for the same text."""
    links = {}
    expression = re.compile("(.*)".join(map(re.escape, target.split("*"))), re.DOTALL)
    names = [target] if target in inputs else matches(target, inputs)
    if not names:
        raise InputError(f"No input is named '{target}'.", suggest(target, inputs))
    if "*" in source and source.count("*") != target.count("*"):
        raise InputError(f"'{source}' and '{target}' must have as many * as each other.")
    for name in names:
        output = source
        if "*" in source:
            starred = [*expression.fullmatch(name).groups(), ""]  # type: ignore[union-attr]
            pairs = zip(source.split("*"), starred, strict=True)
            output = "".join(fixed + text for fixed, text in pairs)
        if output not in outputs:
            raise InputError(f"No output is named '{output}'.", suggest(output, outputs))
        links[name] = output
    return links


def given_links(feed: Mapping[str, str], inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """For each input, its output by --feed OUTPUT=INPUT, even if typed the other way round."""
    links: dict[str, str] = {}
    for source, target in feed.items():
        if matches(source, inputs) and matches(target, outputs) and not matches(source, outputs):
            source, target = target, source
        for name, output in paired(source, target, outputs, inputs).items():
            if links.setdefault(name, output) != output:
                raise InputError(f"The input '{name}' is fed twice.")
    return links


def stage_links(
    links: Iterable[tuple[str, str]], inputs: Sequence[str], earlier: Mapping[str, Sequence[str]]
) -> dict[str, tuple[str, str]]:
    """For each input, the stage and the output that feed it. `earlier` has each stage's outputs."""
    sources: dict[str, tuple[str, str]] = {}
    for target, source in links:
        stage, pattern = split_source(source, earlier)
        for name, output in paired(pattern, target, earlier[stage], inputs).items():
            if sources.setdefault(name, (stage, output)) != (stage, output):
                raise InputError(f"The input '{name}' is fed twice.")
    return sources


def split_source(source: str, stages: Iterable[str]) -> tuple[str, str]:
    """Split `stage.output`, where either may have dots of its own."""
    names = list(stages)
    stage = max((name for name in names if source.startswith(f"{name}.")), key=len, default=None)
    if stage is None:
        named, dot, _ = source.partition(".")
        if names and dot:
            message = f"neither it nor an earlier stage is named '{named}'."
            raise InputError(message, suggest(named, names))
        raise InputError(f"'{source}' is no output of this stage or of an earlier one.", 'Write it as "STAGE.OUTPUT".')
    return stage, source[len(stage) + 1 :]
