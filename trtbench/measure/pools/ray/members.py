"""The nodes of a cluster that can run this release's jobs, and their slots."""

import importlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray

from trtbench import codec
from trtbench.measure.pools import DeviceSlot
from trtbench.version import __version__

from .node import Inventory

_PATIENCE_S = 120
# A survey holds no GPU, and Ray 2.52 would blank CUDA_VISIBLE_DEVICES, which names the node's own.
_SEE_THE_GPUS = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}


@dataclass(frozen=True)
class Member:
    """A node that has been surveyed. One that was refused has no slots."""

    id: str  # Ray's
    label: str  # its name in messages
    cpus: float  # as many as Ray has been told of
    inventory: Inventory  # what it said that it has

    @property
    def slots(self) -> list[DeviceSlot]:
        gpus = self.inventory.gpus
        # Ray takes a node's GPUs to be alike, so one with several models is of no kind.
        name = gpus[0] if len(set(gpus)) == 1 else "unlike GPUs"
        slots = [DeviceSlot(name=name, index=index, node=self.id) for index in range(len(gpus))]
        if self.inventory.cpu:
            slots.append(DeviceSlot(name=self.inventory.cpu, index=None, node=self.id))
        return slots


def on_nodes(ids: Sequence[str]) -> dict[str, str]:
    """The label selector that keeps a task on these nodes."""
    return {"ray.io/node-id": f"in({','.join(ids)})"}


def alive() -> set[str]:
    return {node["NodeID"] for node in ray.nodes() if node["Alive"]}


def survey(wants_gpus: bool, wants_cpu: bool) -> tuple[dict[str, Member], list[str]]:
    """The members by their IDs, and why each other node with something to offer is refused."""

    def ask(version: str, gpus: int, cpu: bool) -> tuple[bool, str]:
        """True and the node's inventory, or False and the reason why it has none.

        Ray sends a nested function whole, so it runs on a node with any trtbench or none.
        """
        try:
            installed = importlib.import_module("trtbench").__version__
            if installed != version:
                return False, f"It has trtbench {installed}, and this is {version}."
            from .node import inventory
        except ImportError as error:
            return False, f"It cannot import trtbench {version}: {error}."
        return True, inventory(gpus, cpu)

    task = ray.remote(num_cpus=0, max_retries=0, runtime_env=_SEE_THE_GPUS)(ask)
    nodes_by_answer = {}
    for node in ray.nodes():
        if not node["Alive"]:
            continue
        gpus = int(node["Resources"].get("GPU", 0)) if wants_gpus else 0
        cpu = wants_cpu and bool(node["Resources"].get("CPU"))
        if gpus or cpu:
            task_on_node = task.options(label_selector=on_nodes([node["NodeID"]]))
            nodes_by_answer[task_on_node.remote(__version__, gpus, cpu)] = node
    if nodes_by_answer:
        ray.wait(list(nodes_by_answer), num_returns=len(nodes_by_answer), timeout=_PATIENCE_S)

    members = {}
    refusals = []
    for answer, node in nodes_by_answer.items():
        node_id = node["NodeID"]
        label = f"{node['NodeManagerHostname']}:{node_id[:4]}"
        inventory = _inventory_in(answer)
        refusals += [f"The node {label} is refused. {problem}" for problem in inventory.problems]
        members[node_id] = Member(node_id, label, node["Resources"].get("CPU", 0), inventory)
    return members, refusals


def _inventory_in(answer: Any) -> Inventory:
    try:
        has_inventory, text = ray.get(answer, timeout=1)
    except ray.exceptions.RayError as error:
        return Inventory(problems=[f"It did not answer: {str(error).strip().splitlines()[-1]}"])
    if not has_inventory:
        return Inventory(problems=[text])
    return codec.decode(Inventory, json.loads(text))
