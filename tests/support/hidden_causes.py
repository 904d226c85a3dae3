"""Starts the stand-in app as one of three faulty phones: `hidden_causes.py APP LAUNCHER`.

It sees only what a phone would: the request and the bundle. From them it scripts the stand-in engine, which
computes what a probe model does while it is sound. The name of the phone's rig chooses the fault.
"""

import json
import os
import shutil
import sys
from pathlib import Path

MIB = 1 << 20
GPU_LIMIT = 8192 * MIB
BYTES_PER_POSITION = 8 * MIB
MOST_THAT_FITS = 252  # positions, beside the weights of the model under study
PAGE_FAULT = "Caused GPU Address Fault Error (0000000b:kIOGPUCommandBufferCallbackErrorPageFault)"


def script_for(phone, request, metadata):
    is_the_large_model = metadata["name"] == "m_s1"
    is_compiled = metadata["assets"]["main"].endswith(".aimodelc")
    has_static_length = metadata["language"]["max_context_length"] == request["capacity"]
    if phone == "one":  # the large model leaves Metal too little room
        weights = GPU_LIMIT - MOST_THAT_FITS * BYTES_PER_POSITION if is_the_large_model else 20 * MIB
        return {"gpuBytes": weights, "gpuBytesPerPosition": BYTES_PER_POSITION}
    if phone == "two":  # its compiler writes a kernel that faults from 256 on
        faults = request["capacity"] >= 256 and not is_compiled
        return {"corruptFrom": 0, "quiet": True, "gpuError": PAGE_FAULT} if faults else {}
    return {} if has_static_length else {"corruptFrom": 256, "quiet": True}  # with no error at all


def main(app, launcher):
    if "KVCLIFF_RUN_ID" in os.environ:
        container = Path(os.environ["CFFIXED_USER_HOME"])
        request = json.loads((container / "Documents/request.json").read_text())
        metadata = json.loads((container / request["bundle"] / "metadata.json").read_text())
        path = Path(os.environ["STAND_IN_SCRIPT"])
        fault = script_for(container.parent.name, request, metadata)
        path.write_text(json.dumps(json.loads(path.read_text()) | {"gpuLimit": GPU_LIMIT} | fault))
    beside_its_plist = Path(launcher).with_name(Path(app).name)
    if not beside_its_plist.exists():
        shutil.copy(app, beside_its_plist)
    os.execv(beside_its_plist, [beside_its_plist])


if __name__ == "__main__":
    main(*sys.argv[1:])
