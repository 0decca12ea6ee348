"""Install a conda environment file without conda. `./run` calls this."""

import asyncio
import sys
from pathlib import Path
from typing import Any

import rattler
import yaml
from rattler.exceptions import SolverError


async def solve(environment: dict[str, Any]) -> list[Any]:
    """With Detectron2's CUDA build if the machine has a driver that one fits, and else with its CPU build."""
    machine = rattler.VirtualPackage.detect()

    async def with_build(kind: str) -> list[Any]:
        wanted = [*environment["dependencies"], f"detectron2 * {kind}*"]
        return await rattler.solve(environment["channels"], wanted, virtual_packages=machine)

    if any(package.into_generic().name.normalized == "__cuda" for package in machine):
        try:
            return await with_build("cuda")
        except SolverError:
            print("No CUDA build of Detectron2 fits this machine's driver, so this is the CPU build.", file=sys.stderr)
    return await with_build("cpu")


async def install(environment_file: Path, prefix: Path) -> None:
    records = await solve(yaml.safe_load(environment_file.read_text()))
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2])))
