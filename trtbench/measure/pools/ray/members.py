"""The nodes of a cluster that can run this release's jobs, and their slots."""

import importlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

import ray

from trtbench import codec
from trtbench.measure.pools import DeviceSlot
from trtbench.measure.pools.ray.node import Inventory
from trtbench.version import __version__

_PATIENCE_S = 120
# A survey holds no GPU, and Ray 2.52 would blank CUDA_VISIBLE_DEVICES, which names the node's own.
_SEE_THE_GPUS = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}


@dataclass(frozen=True)
class Member:
    id: str
    label: str
    cpus: float
    inventory: Inventory

    @property
    def slots(self) -> list[DeviceSlot]:
        """Ray takes a node's GPUs to be alike, so one with several models is of no kind."""
        gpus, cpu = self.inventory.gpus, self.inventory.cpu
        name = gpus[0] if len(set(gpus)) == 1 else "unlike GPUs"
        own = [DeviceSlot(name=name, index=index, node=self.id) for index in range(len(gpus))]
        return own + ([DeviceSlot(name=cpu, index=None, node=self.id)] if cpu else [])


def on_nodes(ids: Sequence[str]) -> dict[str, str]:
    return {"ray.io/node-id": f"in({','.join(ids)})"}


def alive() -> set[str]:
    return {node["NodeID"] for node in ray.nodes() if node["Alive"]}


def survey(wants_gpus: bool, wants_cpu: bool) -> tuple[dict[str, Member], list[str]]:
    """The members by their IDs, and why each other node with something to offer is refused."""

    def ask(version: str, gpus: int, cpu: bool) -> tuple[bool, str]:
        """Ray sends a nested function whole, so it runs on a node with any trtbench or none."""
        try:
            if (own := importlib.import_module("trtbench").__version__) != version:
                return False, f"It has trtbench {own}, and this is {version}."
            from trtbench.measure.pools.ray.node import inventory
        except ImportError as error:
            return False, f"It cannot import trtbench {version}: {error}."
        return True, inventory(gpus, cpu)

    asked, task = {}, ray.remote(num_cpus=0, max_retries=0, runtime_env=_SEE_THE_GPUS)(ask)
    for node in (node for node in ray.nodes() if node["Alive"]):
        gpus, cpus = (node["Resources"].get(name, 0) for name in ("GPU", "CPU"))
        if any(wanted := (int(gpus) * wants_gpus, bool(cpus) and wants_cpu)):
            own = task.options(label_selector=on_nodes([node["NodeID"]]))
            asked[own.remote(__version__, *wanted)] = node
    ray.wait(list(asked), num_returns=len(asked), timeout=_PATIENCE_S) if asked else None
    members, refused = {}, []
    for answer, node in asked.items():
        label = f"{node['NodeManagerHostname']}:{node['NodeID'][:4]}"
        try:
            fits, text = ray.get(answer, timeout=1)
        except ray.exceptions.RayError as error:
            fits, text = False, f"It did not answer: {str(error).strip().splitlines()[-1]}"
        found = codec.decode(Inventory, json.loads(text)) if fits else Inventory(problems=[text])
        refused += [f"The node {label} is refused. {problem}" for problem in found.problems]
        members[node["NodeID"]] = Member(
            node["NodeID"], label, node["Resources"].get("CPU", 0), found
        )
    return members, refused
