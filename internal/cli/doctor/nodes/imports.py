"""Prints one line about this Python, and why any of the modules in its arguments does not load."""

import importlib
import json
import os
import platform
import socket
import sys


def fault_of(module: str) -> str:
    try:
        if module.startswith("mpi4py"):
            importlib.import_module("mpi4py").rc.initialize = False
        importlib.import_module(module)
    except BaseException as error:  # a module may also call sys.exit
        return f"{type(error).__name__}: {error}"
    return ""


found = {
    "host": socket.gethostname(),
    "executable": sys.executable,
    "version": platform.python_version(),
    "faults": {module: fault_of(module) for module in sys.argv[1:]},
}
os.write(1, f"\nsortie-survey {json.dumps(found)}\n".encode())
