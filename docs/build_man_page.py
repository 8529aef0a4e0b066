"""The build hook that puts the man page in a wheel, so that it always matches the options of the code beside it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ManPage(BuildHookInterface):
    def initialize(self, version, build_data):
        self._folder = tempfile.TemporaryDirectory()
        page = Path(self._folder.name, "fifopool.1")
        program = "import sys; sys.path.insert(0, '.'); from fifopool.cli.manual import man_page; print(man_page())"
        page.write_bytes(subprocess.check_output([sys.executable, "-B", "-c", program], cwd=self.root))
        build_data["shared_data"][str(page)] = "share/man/man1/fifopool.1"

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()
