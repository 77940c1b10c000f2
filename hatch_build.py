"""Writing the result's schema into the package, as a wheel is built."""

import subprocess
import sys

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SchemaHook(BuildHookInterface):
    def initialize(self, version, build_data):
        subprocess.run([sys.executable, "-m", "tests.schema"], cwd=self.root, check=True)
        build_data["artifacts"].append("/trtbench/result.schema.json")
