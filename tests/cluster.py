"""A real Ray cluster on loopback, whose nodes each have their own folders and stand-in GPUs.

`ray start` calls out even with its reports off, and puts a node on the host's outward address. So
the head is trtbench's private one, and the nodes start as those of `ray.cluster_utils` do.
"""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import time

from tests.machines import ROOT, Machine

_STORE_BYTES = 100 << 20


class Cluster(contextlib.ExitStack):
    """`variables` are what a driver needs to join it."""

    def __init__(self, folder, shared):
        super().__init__()
        self._folder, self._shared, self._processes = folder, shared, {}
        self.variables = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = os.environ | self.variables
        self._head = subprocess.Popen([sys.executable, "-m", __name__], cwd=ROOT, env=environment, **pipes)
        self.callback(self._head.communicate)
        self.address = self._head.stdout.readline().strip()

    def add(self, name, gpus=0, kind="Stand-in GPU", first_on_path=None, variables=None, **world):
        """Ray is told of all its `gpus`, or of those that its `variables` leave visible."""
        (folder := self._folder / name).mkdir()
        node = Machine("standin", folder, self._shared)
        node.cache, node.variables = folder / "cache", self.variables | (variables or {})
        node.world |= {"gpus": gpus, "name": kind, "serial": len(self._processes), "log": True}
        node.world |= world
        if first_on_path:
            node.variables["PYTHONPATH"] = str(first_on_path)
        if visible := node.variables.get("CUDA_VISIBLE_DEVICES"):
            gpus = len(visible.split(","))
        self._processes[node] = subprocess.Popen(
            [sys.executable, "-m", __name__, self.address, str(gpus)],
            cwd=folder,
            env=node.environment,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.callback(self.kill, node)
        # Nodes that start at once may choose one name for their sockets.
        print(len(self._processes), file=self._head.stdin, flush=True)
        assert int(self._head.stdout.readline()) == len(self._processes)
        return node

    def kill(self, node):
        """As a loss of power would. Ray gives each of its workers a process group."""
        import psutil  # here, so that a host that only runs the GPU's tests need not have it

        if (top := self._processes[node]).poll() is None:
            family = [psutil.Process(top.pid), *psutil.Process(top.pid).children(recursive=True)]
            for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none reports another's end
                for process in family:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.send_signal(number)
            top.wait()


def _be_the_head():
    from trtbench.measure.pools.ray.connection import private

    quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    with private(0, num_cpus=0, object_store_memory=_STORE_BYTES, _system_config=quick) as context:
        import ray

        print(context.address_info["gcs_address"], flush=True)
        for line in sys.stdin:
            deadline = time.monotonic() + 90
            while (alive := sum(x["Alive"] for x in ray.nodes()) - 1) != int(line):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.1)
            print(alive, flush=True)


def _be_a_node(address, gpus):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    ports = dict.fromkeys(("min_worker_port", "max_worker_port", "node_manager_port"), 0)
    own = {"num_cpus": 1, "num_gpus": int(gpus), "object_store_memory": _STORE_BYTES}
    own |= {"include_log_monitor": False, "dashboard_agent_listen_port": None}
    node = Node(RayParams(gcs_address=address, **ports, **own), spawn_reaper=False)
    signal.pause()
    return node


if __name__ == "__main__":
    _be_a_node(*sys.argv[1:]) if sys.argv[1:] else _be_the_head()
