"""One trtexec file, read as what it tells of a run."""

import functools
import re
from dataclasses import dataclass, field
from pathlib import Path

from trtbench.models.engine.layer_info import plain_name
from trtbench.spec.result import Layer, Method, Run

from . import exports
from .figures import COMPUTE
from .kinds import Kind, bare_json
from .log import read_log
from .times import Times, read_times

# The words by which people mark a file's kind in its name.
_KIND_WORDS = {
    "log": "log|trtexec",
    "times": "times?|timings?",
    "profile": "profile|prof",
    "layers": "layer[._-]?info|layers?|graph",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class RunPart:
    """What one file tells of one run: an export, or one of the runs in a log."""

    path: Path  # the file
    kind: Kind  # a log, or which export
    run: Run  # as far as this file alone tells of it
    position: int = 0  # how many runs come before it in its log
    exports: dict[Kind, str] = field(default_factory=dict)  # the file names in a log's command
    warm_up_ms: float | None = None  # if a log gives it
    times: Times | None = None  # the rows of a times export

    @functools.cached_property
    def stem(self) -> str:
        return stem_of(self.path, self.kind)

    @functools.cached_property
    def is_labelled(self) -> bool:
        """Whether the file's name is a run's name and a kind, as `resnet.times.json` is."""
        return self.stem not in ("", self.path.stem)

    @functools.cached_property
    def layer_names(self) -> frozenset[str]:
        return frozenset(plain_name(layer.name) for layer in self.run.layers)

    def warm_up_in(self, times: Times) -> float | None:
        """How many milliseconds of `times` are this run's warm-up. None if it does not say."""
        logged = self.run.metrics.get(COMPUTE)
        return 0.0 if logged and logged.count == len(times.rows) else self.warm_up_ms


def stem_of(path: Path, kind: Kind) -> str:
    """What the files of one run share: `m_fp16` of `m_fp16.times.json` or `times_m_fp16.json`."""
    word = rf"(?:export[._-]?)?(?:{_KIND_WORDS[kind]})"
    match = re.fullmatch(rf"(?:(.*)[._ -])?{word}(?:([._ -])(.*))?", path.stem, re.IGNORECASE)
    if not match:
        return path.stem
    before, separator, after = match.groups("")
    return before + separator + after if before else after


def read_parts(path: Path, kind: Kind, text: str) -> list[RunPart]:
    name = stem_of(path, kind) or path.stem
    if kind == "log":
        return [
            RunPart(
                path=path,
                kind=kind,
                run=logged.run,
                position=position,
                exports=logged.exports,
                warm_up_ms=logged.warm_up_ms,
            )
            for position, logged in enumerate(read_log(text, path, name))
        ]
    text = bare_json(text)
    layers: list[Layer] = []
    layer_profile = times = None
    if kind == "profile":
        layers, layer_profile = exports.read_profile(text)
    elif kind == "layers":
        layers = exports.read_layer_info(text)
    elif kind == "times":
        times = read_times(text)
    run = Run(name=name, method=Method(tool="trtexec"), layers=layers, layer_profile=layer_profile)
    return [RunPart(path=path, kind=kind, run=run, times=times)]
