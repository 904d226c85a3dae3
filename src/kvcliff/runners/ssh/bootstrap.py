"""Sent as text and run first on the host: unpacks the package that follows it, and starts the agent."""

import importlib
import io
import os
import shutil
import sys
import tempfile
import traceback
import zipfile

if __name__ == "__main__":
    folder = tempfile.mkdtemp(prefix="kvcliff-")
    try:
        packed = sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))
        zipfile.ZipFile(io.BytesIO(packed)).extractall(folder)
        sys.path[0] = folder
        importlib.import_module("kvcliff.runners.ssh.agent").main()
    except Exception:
        traceback.print_exc()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)  # a thread may still be reading stdin
