"""Install conda-forge packages: conda.py PREFIX SCRATCH SPEC...

A spec such as __cuda=12.4 states a property of the machine that will run them.
The resolved versions are left in SCRATCH/resolved.json. If SOLVE_FOR names a platform,
nothing is installed, and that file lists an exact spec for each package.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any, cast

import rattler


def machine(stated: list[str]) -> list[rattler.GenericVirtualPackage]:
    detected = (package.into_generic() for package in rattler.VirtualPackage.detect())
    packages = {package.name.normalized: package for package in detected}
    for spec in stated:
        name, version = spec.split("=")
        packages[name] = rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
    return list(packages.values())


async def main(prefix: Path, scratch: Path, specs: list[str]) -> None:
    platform = os.environ.get("SOLVE_FOR")
    records = await rattler.solve(
        ["conda-forge"],
        [spec for spec in specs if not spec.startswith("__")],
        platforms=[rattler.Platform(cast(Any, platform)) if platform else rattler.Platform.current(), "noarch"],
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=machine([spec for spec in specs if spec.startswith("__")]),
    )
    if platform:
        exact = [f"{r.name.normalized} =={r.version} {r.build}[sha256={(r.sha256 or b'').hex()}]" for r in records]
        (scratch / "resolved.json").write_text(json.dumps(sorted(exact)))
        return
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"lab: downloading {megabytes:.0f} MB", flush=True)
    await rattler.install(
        records, prefix, cache_dir=scratch / "packages", execute_link_scripts=False, show_progress=False
    )
    resolved = {record.name.normalized: f"{record.version}={record.build}" for record in records}
    (scratch / "resolved.json").write_text(json.dumps(resolved))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    # The library's threads can crash an interpreter that shuts down around them.
    os._exit(0)
