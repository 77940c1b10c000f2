"""What a trtexec command line asks for, in trtbench's own flags."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from trtbench.errors import InputError
from trtbench.spec import flags
from trtbench.spec.declaration import Flag
from trtbench.spec.warnings import Notice, notice
from trtbench.units import parse_float

from .flag_table import REMEDIES

_OURS = flags.BY_NAME
_FOR_BUILD = {flag.name for flag in (*flags.FOR_BUILD, *flags.group("runtime"))}
_DEFAULTS = {"--warmup": "200ms", "--duration": "3s", "--iterations": "10", "--opt-profile": "0"}
_NATIVE_FLAG = re.compile(r"--[a-z][a-z0-9-]*(?![\w=-])")


@dataclass
class Translation:
    typed: dict[Flag, list[str]] = field(default_factory=dict)  # our flags, with their values
    # trtexec's flags about files and reporting, which no setting stands for.
    script_flags: dict[str, str] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)  # of arguments that change nothing
    # The argument behind each of our flags, and behind each `--flag value`.
    origins: dict[str, str] = field(default_factory=REMEDIES.copy)
    argument: str = ""  # the one that is being translated

    def add(self, name: str, *texts: str) -> None:
        """Give one of our flags, and note that the current argument is behind it."""
        self.typed.setdefault(_OURS[name], []).extend(texts)
        if not self.argument:
            return
        self.origins[name] = self.argument
        for text in texts:
            self.origins[f"{name} {text}"] = self.argument
        flag, _, value = self.argument.partition("=")
        if "," in value:
            for item in value.split(","):
                self.origins[f"{name} {item.lower()}"] = f"{flag}={item}"

    def texts(self, name: str) -> list[str]:
        return self.typed.get(_OURS[name], [])

    def drop(self, why: str, *names: str) -> None:
        """Leave out these flags of ours, with a notice if any was given."""
        arguments = []
        for name in names:
            for text in self.typed.pop(_OURS[name], []):
                arguments.append(self.origins[f"{name} {text}"])
        self.harmless(why, *arguments)

    def harmless(self, why: str, *arguments: str) -> None:
        """Add a notice that these arguments, if there are any, change nothing."""
        if arguments:
            verb = "change" if len(arguments) > 1 else "changes"
            self.notices.append(notice("no-effect", f"{', '.join(arguments)} {verb} nothing here: {why}."))

    def as_typed(self, message: str) -> str:
        """A message about our flags, with each as the user spelled it."""
        with_values = [native for native in self.origins if " " in native]
        for native in sorted(with_values, key=len, reverse=True):
            message = message.replace(native, self.origins[native])
        return _NATIVE_FLAG.sub(lambda flag: self.origins.get(flag[0], flag[0]), message)

    def has(self, name: str) -> bool:
        return _OURS[name] in self.typed

    @property
    def model(self) -> Path:
        return Path(self.script_flags.get("loadEngine") or self.script_flags["onnx"])

    @property
    def percentiles(self) -> list[float]:
        texts = self.script_flags.get("percentile", "90,95,99").split(",")
        percentiles = [parse_float(text) for text in texts]
        if not all(0 <= percentile <= 100 for percentile in percentiles):
            raise InputError("--percentile takes numbers from 0 to 100.")
        return percentiles

    def apply_defaults(self, flipped: bool) -> None:
        """Add trtexec's defaults. Those for the graph and the transfers `flipped` in 11.0."""
        graph = "useCudaGraph" in self.script_flags or (flipped and not self.has("--dla-core"))
        if graph and "noCudaGraph" not in self.script_flags and not self.has("--rtx-graph"):
            self.add("--cuda-graph")
        if ("noDataTransfers" in self.script_flags or flipped) and "includeDataTransfers" not in self.script_flags:
            self.add("--no-transfers")
        for name, text in _DEFAULTS.items():
            if not self.has(name):
                self.add(name, text)
        if self.script_flags.keys() & {"dumpProfile", "exportProfile"}:
            self.add("--layer-method", "profiler")

    def native_arguments(self) -> list[str]:
        """The `trtbench run` or `trtbench build` command that does the same."""
        only_builds = "onnx" in self.script_flags and self.script_flags.keys() & {"skipInference", "buildOnly"}
        words = ["trtbench", "build" if only_builds else "run", str(self.model)]
        if only_builds and "saveEngine" in self.script_flags:
            words += ["-o", self.script_flags["saveEngine"]]
        for flag, texts in self.typed.items():
            if only_builds and flag.name not in _FOR_BUILD:
                continue
            if not texts:  # a switch
                words.append(flag.name)
            for text in texts:
                words += [flag.name, text]
        return words
