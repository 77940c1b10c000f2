"""What a trtexec command line asks for, in trtbench's own flags."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from trtbench.errors import InputError
from trtbench.spec import flags
from trtbench.spec.declaration import Flag
from trtbench.spec.warnings import Notice, notice
from trtbench.trtexec.flag_table import REMEDIES
from trtbench.units import parse_float

_OURS = flags.BY_NAME
_FOR_BUILD = {flag.name for flag in (*flags.FOR_BUILD, *flags.group("runtime"))}
_NATIVE_FLAG = re.compile(r"--[a-z][a-z0-9-]*(?![\w=-])")


@dataclass
class Translation:
    """`own` has what is left: the flags about files and reporting, which no setting stands for.

    `origins` has the argument behind each of our flags, and behind each flag with its value.
    """

    typed: dict[Flag, list[str]] = field(default_factory=dict)
    own: dict[str, str] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=REMEDIES.copy)
    argument: str = ""  # the one that is being translated

    def add(self, name: str, *texts: str) -> None:
        self.typed.setdefault(_OURS[name], []).extend(texts)
        if self.argument:
            self.origins |= dict.fromkeys((name, *(f"{name} {x}" for x in texts)), self.argument)
            flag, _, value = self.argument.partition("=")
            items = value.split(",") if "," in value else []
            self.origins |= {f"{name} {item.lower()}": f"{flag}={item}" for item in items}

    def texts(self, name: str) -> list[str]:
        return self.typed.get(_OURS[name], [])

    def drop(self, why: str, *names: str) -> None:
        """Leave out these flags of ours, with a notice if any was given."""
        given = [(name, self.typed.pop(_OURS[name])) for name in names if self.has(name)]
        self.harmless(why, *(self.origins[f"{n} {x}"] for n, texts in given for x in texts))

    def harmless(self, why: str, *arguments: str) -> None:
        if arguments:
            verb = "change" if arguments[1:] else "changes"
            self.notices.append(
                notice("no-effect", f"{', '.join(arguments)} {verb} nothing here: {why}.")
            )

    def as_typed(self, message: str) -> str:
        """A message about our flags, with each as the user spelled it."""
        for ours in sorted((each for each in self.origins if " " in each), key=len, reverse=True):
            message = message.replace(ours, self.origins[ours])
        return _NATIVE_FLAG.sub(lambda flag: self.origins.get(flag[0], flag[0]), message)

    def has(self, name: str) -> bool:
        return _OURS[name] in self.typed

    @property
    def model(self) -> Path:
        return Path(self.own.get("loadEngine") or self.own["onnx"])

    @property
    def percentiles(self) -> list[float]:
        found = [parse_float(text) for text in self.own.get("percentile", "90,95,99").split(",")]
        if not all(0 <= percentile <= 100 for percentile in found):
            raise InputError("--percentile takes numbers from 0 to 100.")
        return found

    def apply_defaults(self, flipped: bool) -> None:
        """trtexec's own, which for the graph and the transfers `flipped` in 11.0."""
        own = self.own
        graph = "useCudaGraph" in own or (flipped and not self.has("--dla-core"))
        if graph and "noCudaGraph" not in own and not self.has("--rtx-graph"):
            self.add("--cuda-graph")
        if ("noDataTransfers" in own or flipped) and "includeDataTransfers" not in own:
            self.add("--no-transfers")
        defaults = {"--warmup": "200ms", "--duration": "3s", "--iterations": "10"}
        for name, text in (defaults | {"--opt-profile": "0"}).items():
            if not self.has(name):
                self.add(name, text)
        if own.keys() & {"dumpProfile", "exportProfile"}:
            self.add("--layer-method", "profiler")

    def native_arguments(self) -> list[str]:
        words = ["trtbench", "run", str(self.model)]
        typed = self.typed
        if "onnx" in self.own and self.own.keys() & {"skipInference", "buildOnly"}:
            words[1] = "build"
            words += ["-o", self.own["saveEngine"]] if "saveEngine" in self.own else []
            typed = {flag: texts for flag, texts in typed.items() if flag.name in _FOR_BUILD}
        for flag, texts in typed.items():
            words += [word for text in texts for word in (flag.name, text)] or [flag.name]
        return words
