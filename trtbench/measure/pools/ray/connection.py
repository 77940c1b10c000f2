"""Joining a Ray cluster, or starting a private one."""

import importlib
import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import urllib.parse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from trtbench.errors import InputError, MachineError
from trtbench.measure.harness import Harness
from trtbench.measure.pools import Pool
from trtbench.spec.settings import RunSettings

_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
# Ray reads these as it is imported. The first keeps every server of its own on loopback.
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def _import_ray() -> Any:
    try:
        return importlib.import_module("ray")
    except ImportError as error:
        remedy = "Install trtbench with its [ray] extra, or run: pip install ray"
        raise MachineError(f"--ray needs Ray: {error}.", remedy) from None


@contextmanager
def _session(ray: Any, address: str, **options: Any) -> Iterator[Any]:
    """A connection to Ray, which leaves our handler of SIGTERM in place."""
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        try:
            context = ray.init(address, **_QUIET, **options)
        except Exception as error:  # Ray raises many kinds, for versions, tokens and addresses
            raise MachineError(f"Cannot use Ray at '{address}': {error}") from None
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own would not save the results
        yield context
    finally:
        ray.shutdown()


def _check_address(address: str) -> None:
    """Refuse one that is malformed or does not answer, which Ray would try for many minutes."""
    try:
        url = urllib.parse.urlsplit(address if "://" in address else f"//{address}")
        if not url.hostname or not url.port or url.scheme not in ("", "ray"):
            raise ValueError
        socket.create_connection((url.hostname, url.port), timeout=10).close()
    except ValueError:
        remedy = "Give local, auto, HOST:6379 or ray://HOST:10001."
        raise InputError(f"--ray cannot be '{address}'.", remedy) from None
    except OSError as error:
        raise MachineError(f"No Ray cluster answers at {address}: {error}.") from None


@contextmanager
def joined(address: str) -> Iterator[Any]:
    """A session on a cluster that is already running."""
    if address != "auto":
        _check_address(address)
    with _session(_import_ray(), address) as context:
        yield context


@contextmanager
def private(gpus: int, **options: Any) -> Iterator[Any]:
    """A cluster of our own: on loopback, with no dashboard, and with a token that others lack.

    Even with usage reports off, Ray's head asks the metadata services of three clouds where it is,
    unless its home folder has an autoscaler's config. So it gets a home with an empty one.
    """
    os.environ.update(_PRIVATE)
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    ray = _import_ray()
    real_home = {"HOME": str(Path.home())}
    # The path of a socket in it may have only 107 bytes, so TMPDIR could be too long.
    temporary = tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True)
    with temporary as folder:
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        options |= {"num_gpus": gpus, "include_dashboard": False, "_temp_dir": folder}
        os.environ["HOME"] = folder
        try:
            with _session(ray, "local", runtime_env={"env_vars": real_home}, **options) as context:
                os.environ.update(real_home)
                yield context
        finally:
            os.environ.update(real_home)


@contextmanager
def connected(address: str, of_cases: Sequence[RunSettings], harness: Harness) -> Iterator[Pool]:
    """The pool that `--ray` names, for cases with these settings."""
    if any(settings.device or settings.devices for settings in of_cases):
        raise InputError(
            "Ray chooses the GPUs, so --ray does not go with --device or --devices.",
            'A case can name kinds of GPU, as in gpus = ["H100"].',
        )
    address = address.strip()
    if address.lower() == "local":
        harness.progress.stage("Starting Ray")
        on_gpu = any(settings.backend.uses_gpu for settings in of_cases)
        session = private(len(harness.list_gpus()) if on_gpu else 0)
    else:
        session = joined(address)
    # Ray prints its news of retries on stdout, where it would spoil a result.
    with redirect_stdout(sys.stderr), session:
        from .pool import Cluster

        yield Cluster(harness)
