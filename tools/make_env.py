"""Install a conda environment file without conda. `./run` calls this."""

import asyncio
import sys
from pathlib import Path

import rattler
import yaml


async def install(environment_file: Path, prefix: Path) -> None:
    environment = yaml.safe_load(environment_file.read_text())
    machine = rattler.VirtualPackage.detect()
    has_gpu = any(package.into_generic().name.normalized == "__cuda" for package in machine)
    build = f"detectron2 * {'cuda' if has_gpu else 'cpu'}*"
    records = await rattler.solve(
        environment["channels"], [*environment["dependencies"], build], virtual_packages=machine
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2])))
