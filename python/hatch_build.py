"""Puts the sortie program into the wheel, as the `sortie` command itself.

For a release, release/build has already built the program for both architectures, and names their
folder in SORTIE_RELEASE_DIR. The wheel then also holds the other architecture's program, for
clusters whose compute nodes differ from their login node.
"""

import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
LICENSES = "THIRD_PARTY_LICENSES"


def platform_tags(machine):
    """The program is static, so it suits every C library. Old pips know only the old tags."""
    tags = ["manylinux2014", "manylinux_2_17", "musllinux_1_1"]
    if machine == "x86_64":
        tags = ["manylinux1", "manylinux_2_5", "musllinux_1_1"]
    return ".".join(f"{tag}_{machine}" for tag in tags)


class GoBuildHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self.output = tempfile.TemporaryDirectory()
        architecture = os.environ.get("GOARCH")
        release = os.environ.get("SORTIE_RELEASE_DIR")
        if release:
            for each in MACHINES:
                name = f"sortie-linux-{each}"
                installed = "sortie" if each == architecture else name
                build_data["shared_scripts"][str(Path(release, name))] = installed
        else:
            build_data["shared_scripts"][self.compile()] = "sortie"
        licenses = os.path.join(release, LICENSES) if release else self.gather_licenses()
        record = f"sortie_hpc-{self.metadata.version}.dist-info"
        build_data["force_include"][licenses] = f"{record}/licenses/{LICENSES}"
        machine = MACHINES.get(architecture, platform.machine())
        build_data["tag"] = f"py3-none-{platform_tags(machine)}"
        build_data["pure_python"] = False

    def compile(self):
        if shutil.which("go") is None:
            raise RuntimeError(
                "building sortie needs Go, which is not on PATH; "
                "install it from https://go.dev/dl, or install one of sortie's wheels"
            )
        binary = os.path.join(self.output.name, "sortie")
        subprocess.run(
            ["go", "build", "-trimpath", "-ldflags=-s -w", "-o", binary, "./cmd/sortie"],
            cwd=self.root,
            env={**os.environ, "CGO_ENABLED": "0"},
            check=True,
        )
        return binary

    def gather_licenses(self):
        path = os.path.join(self.output.name, LICENSES)
        with open(path, "wb") as file:
            subprocess.run(["bash", "release/licenses"], cwd=self.root, stdout=file, check=True)
        return path

    def finalize(self, version, build_data, artifact_path):
        self.output.cleanup()
