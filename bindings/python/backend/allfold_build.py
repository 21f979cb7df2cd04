"""The wheel's build backend: maturin, which builds one library, and on Linux the MPI library beside it."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

Settings = Mapping[str, Any] | None
CRATE = Path(__file__).parents[1]
LIBRARY = CRATE / "allfold" / "lib" / "liballfold_mpi.so"

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    add_mpi_library(config_settings, profile="release")
    try:
        name: str = maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    finally:
        # Or a later `maturin build` would ship this old one.
        LIBRARY.unlink(missing_ok=True)
    return name


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    add_mpi_library(config_settings, profile=maturin.get_config()["editable-profile"])
    name: str = maturin.build_editable(wheel_directory, config_settings, metadata_directory)
    return name


def add_mpi_library(settings: Settings, profile: str) -> None:
    """Builds it as the extension's dependency, so that maturin finds all that they share already compiled."""
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
    parser.add_argument("--profile", default=profile)
    parser.add_argument("--release", "-r", dest="profile", action="store_const", const="release")
    parser.add_argument("--target", default=os.environ.get("CARGO_BUILD_TARGET"))
    parser.add_argument("--target-dir")
    parser.add_argument("--features", "-F", action="append", default=[])
    switches = ["--all-features", "--locked", "--frozen", "--offline"]
    for switch in switches:
        parser.add_argument(switch, dest="switches", action="append_const", const=switch, default=[])
    given, _ = parser.parse_known_args(maturin.get_maturin_pep517_args(settings))

    # Unlinking spares the programs that have an older one mapped.
    LIBRARY.unlink(missing_ok=True)
    if "linux" not in (given.target or sys.platform):
        return
    options = {"--profile": given.profile, "--target": given.target, "--target-dir": given.target_dir}
    command = ["cargo", "build", f"--manifest-path={CRATE / 'Cargo.toml'}", "--package=allfold-mpi", *given.switches]
    command += [f"{name}={value}" for name, value in options.items() if value]
    if given.features or "--all-features" in given.switches:
        # Cargo takes features only for a member of the workspace.
        command += ["--package=allfold-python", *(f"--features={names}" for names in given.features)]
    command.append("--message-format=json-render-diagnostics")
    # maturin's environment has the Rust that it installs where there is none.
    output = subprocess.check_output(command, env=maturin._get_env(), text=True)
    built = [Path(file) for line in output.splitlines() for file in json.loads(line).get("filenames", [])]
    # There is none if the target links statically, as musl does by default. Cargo warns of that.
    for file in built:
        if file.name == LIBRARY.name:
            LIBRARY.parent.mkdir(exist_ok=True)
            shutil.copy(file, LIBRARY)
