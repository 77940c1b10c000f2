"""What each runtime can do. Each package in `runtime/` says so in its `BACKENDS`."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field

from trtbench.spec.declaration import Capability


@dataclass(frozen=True, kw_only=True)
class Backend:
    """One way to run a model, which `--provider` chooses. Engines have no provider.

    A setting applies if it needs one of the `capabilities`, or is among those that the backend
    `translates` into options of its own. Of a stored result's provider options, only the
    `safe_options` are used again. `titles` are for its values of `environment.runtime`.

    `module` is imported only in a worker, and is a `runtime.model.Runtime`. `doctor` gives each of
    the `parts` to it, in a process of its own.
    """

    provider: str | None
    module: str
    titles: Mapping[str, str]
    capabilities: frozenset[Capability]
    translates: frozenset[str] = field(default_factory=frozenset)
    safe_options: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()


@functools.cache
def all_backends() -> dict[str | None, Backend]:
    """By provider, with the engines' first."""
    runtimes = importlib.import_module("trtbench.worker.backends")
    packages = pkgutil.iter_modules(runtimes.__path__, f"{runtimes.__name__}.")
    found = [b for p in packages if p.ispkg for b in importlib.import_module(p.name).BACKENDS]
    return {each.provider: each for each in sorted(found, key=lambda each: bool(each.provider))}


def providers() -> tuple[str, ...]:
    return tuple(filter(None, all_backends()))


def is_on_cpu(provider: str | None) -> bool:
    backend = all_backends().get(provider)
    return backend is not None and "gpu" not in backend.capabilities


def title(runtime: str) -> str:
    return next(
        (b.titles[runtime] for b in all_backends().values() if runtime in b.titles), runtime
    )
