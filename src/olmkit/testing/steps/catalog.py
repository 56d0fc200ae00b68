"""`catalog`: the bundle and its dependencies, as the catalog that OLM will install from."""

import asyncio

from olmkit.bundle.model import Bundle
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import render_bundle
from olmkit.operators.publish.catalog_pod import PodOptions
from olmkit.operators.v0.install import InstallSpec
from olmkit.testing.abridge import abridged
from olmkit.testing.context import Trial
from olmkit.testing.inputs.dependencies import channel_of_one


async def catalog(trial: Trial) -> str:
    package, release = trial.subject.package, trial.subject.release
    channel = min(
        release.channels, key=lambda name: name != package.default_channel, default="test"
    )
    trial.offer = await offer_of(trial, trial.subject.bundle, channel)
    dependencies = [
        name
        for other in trial.offer.catalog.packages.values()
        for name in other.bundles
        if other.name != package.name
    ]
    return f"channel {channel}" + (f", with {', '.join(dependencies)}" if dependencies else "")


async def offer_of(trial: Trial, bundle: Bundle, channel: str) -> InstallSpec:
    """The catalog as it was when this version was the channel's head, with its real edges."""
    package = trial.subject.package
    is_throwaway = not (trial.options.names_a_cluster or trial.options.keep)
    blob = await asyncio.to_thread(
        lambda: render_bundle(abridged(bundle) if is_throwaway else bundle, image="")
    )
    own = channel_of_one(blob, channel, package.entry(package.find(bundle.name), channel))
    supply = await trial.inputs.suppliers.supply(Catalog.of(own))
    trial.obstacles[bundle.name] = supply.obstacles
    pod = PodOptions(image=trial.options.index_image)
    return InstallSpec(Catalog.of([*own, *supply.blobs]), bundle, channel, supply.bundles, pod)
