"""A phone stand-in for `runner: command`: `stand_in_device.py STATE.json probe|run ...`.

It replays the tokens in the bundle's answers.json, and misbehaves as STATE.json says. Every run
appends `start` and `done` lines to STATE.calls, and every probe a `probe` line.
"""

import fcntl
import json
import os
import sys
import time
from pathlib import Path

state_path, verb, *paths = sys.argv[1:]
state = json.loads(Path(state_path).read_text())


def note(event, **fields):
    with Path(state_path).with_suffix(".calls").open("a") as calls:
        calls.write(json.dumps({"event": event, "pid": os.getpid(), "time": time.time(), **fields}) + "\n")


def change(fields):
    staged = Path(state_path).with_suffix(f".{os.getpid()}")
    staged.write_text(json.dumps(json.loads(Path(state_path).read_text()) | fields))
    staged.replace(state_path)


if verb == "probe":
    note("probe")
    if state.get("locked"):
        print("The phone is locked. Unlock it.", file=sys.stderr)
        sys.exit(75)
    identity = {"device": "00008150-001A2B3C4D5E6F70", "os_build": "24A1", "compiler": "c1", "runtime": "r1"}
    print(state.get("probe_text") or json.dumps(identity | state.get("identity", {})))
    sys.exit(state.get("probe_exit", 0))

request = json.loads(Path(paths[0]).read_text())
state |= state.get("at", {}).get(str(request["capacity"]), {})
alive = Path(state_path).with_suffix(".alive").open("w")
try:
    fcntl.flock(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
    note("start", request=request, others_alive=False)
except BlockingIOError:
    note("start", request=request, others_alive=True)
while "meet" in state and '"start"' not in Path(state["meet"]).read_text():
    time.sleep(0.02)
print(state.get("log", "running"), flush=True)
time.sleep(state.get("sleep", 0))
answers = json.loads((Path(request["bundle"]) / "answers.json").read_text())
tokens = answers[json.dumps(request["prompt_ids"])][: request["tokens"]]
result = {
    "protocol": 1,
    "run_id": request["run_id"],
    "status": "ok",
    "token_ids": [7] * len(tokens) if state.get("corrupt") else tokens,
    "bound_capacity": request["capacity"],
    "turns": request["turns"],
} | state.get("result", {})
if "then" in state:
    change(state["then"])
if state.get("signal"):
    os.kill(os.getpid(), state["signal"])
if "before" in state:
    os.system(state["before"])
if state.get("result_text") != "":
    Path(paths[1]).write_text(state.get("result_text") or json.dumps(result))
note("done", request=request)
if "after" in state:
    os.system(state["after"])
time.sleep(state.get("linger", 0))
sys.exit(state.get("exit", 0))
