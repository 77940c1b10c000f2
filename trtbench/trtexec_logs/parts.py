"""One trtexec file, read as what it tells of a run."""

import functools
import re
from dataclasses import dataclass, field
from pathlib import Path

from trtbench.models.engine.layer_info import plain_name
from trtbench.spec.result import Method, Run
from trtbench.trtexec_logs import exports
from trtbench.trtexec_logs.figures import COMPUTE
from trtbench.trtexec_logs.kinds import Kind, bare_json
from trtbench.trtexec_logs.log import read_log
from trtbench.trtexec_logs.times import Times, read_times

# The words by which people mark a file's kind in its name.
_KIND_WORDS = {
    "log": "log|trtexec",
    "times": "times?|timings?",
    "profile": "profile|prof",
    "layers": "layer[._-]?info|layers?|graph",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class RunPart:
    """An export, or one run of a log: then `position` counts the runs before it."""

    path: Path
    kind: Kind
    run: Run
    position: int = 0
    exports: dict[Kind, str] = field(default_factory=dict)
    warm_up_ms: float | None = None
    times: Times | None = None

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
    return before + (separator if before else "") + after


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
    layers, layer_profile = exports.read_profile(text) if kind == "profile" else ([], None)
    run = Run(
        name=name,
        method=Method(tool="trtexec"),
        layers=exports.read_layer_info(text) if kind == "layers" else layers,
        layer_profile=layer_profile,
    )
    return [
        RunPart(path=path, kind=kind, run=run, times=read_times(text) if kind == "times" else None)
    ]
