"""Install conda-forge's kubectl as FOLDER/bin/kubectl: `python scripts/install_kubectl.py FOLDER`.

Debian 12 has kubectl 1.20, and doctor's remedies use `--subresource`, which came in 1.24. This
uses rattler, the conda client that olmkit depends on, so the machine needs no other.
"""

import asyncio
import sys

import rattler


async def install(folder):
    records = await rattler.solve(
        ["conda-forge"],
        ["kubernetes-client 1.34.*"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1]))
