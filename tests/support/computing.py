"""A `Device` that decodes for real, for commands that bring their own prompts and models."""

import sys
from pathlib import Path

from support.study import Device


class ComputingPhone(Device):
    def target(self, **keys):
        program = Path(__file__).with_name("computing_phone.py")
        command = [sys.executable, str(program), str(self.path)]
        return {"runner": "command", "command": command, "check": False, **keys}  # a sweep would take it long

    @property
    def requests(self):
        return [call["request"] for call in self.calls("start")]
