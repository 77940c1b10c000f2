"""All that an engine depends on, other than its model."""

import functools
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trtbench import codec
from trtbench.files.digests import file_digest
from trtbench.files.paths import files_read
from trtbench.files.samples import as_typed
from trtbench.spec.declaration import declarations, value_at
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes

_REBUILDING = [path for path, declared in declarations(RunSettings).items() if declared.rebuild]


@dataclass(frozen=True)
class Recipe:
    settings: RunSettings  # of which those that are declared with `rebuild` shape the engine
    number: int = 0  # tells apart builds that are otherwise alike, since those differ in speed
    linked: tuple[Shapes, ...] = ()  # what earlier stages of a pipeline give it, for each sample

    @property
    def description(self) -> str:
        """A text that is equal for recipes that give the same engine, while no file changes."""
        settings = as_typed(self.settings)
        values = {path: value_at(settings, path) for path in _REBUILDING}
        # Under traffic a profile starts at a batch of 1, and a trace may give its lengths.
        parts = [values, settings.load.is_open, settings.load.trace, self.number, self.linked]
        return json.dumps(codec.encode(parts))

    @property
    def may_be_cached(self) -> bool:
        settings, options = self.settings, self.settings.build
        if options.timing_cache or not options.use_timing_cache:
            return False  # these ask for something that only a real build does
        if not all(map(os.path.isfile, (*settings.plugins, *options.serialized_plugins))):
            return False  # the system's loader finds the library, so we cannot tell if it changed
        return settings.use_engine_cache

    def key(self, source_digest: str, builder: Sequence[str | None]) -> str:
        """A digest of all that goes into the engine. `builder` names its TensorRT and GPU."""
        parts = [
            source_digest,
            self.description,
            # A sample's name decides its label, and whether it is held out.
            [(path.name, file_digest(path)) for path in files_read(self.settings)],
            list(builder),
            os.environ.get("NVIDIA_TF32_OVERRIDE"),
            _own_code(),
        ]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@functools.cache
def _own_code() -> str:
    """A digest of this package, since copies that have one version number may build unalike."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
