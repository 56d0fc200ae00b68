"""`catalog`: the bundle and its dependencies, as the catalog that OLM will install from."""

import asyncio

from olmkit.bundle.model import Bundle
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import render_bundle
from olmkit.operators.installer import InstallSpec
from olmkit.operators.publish.catalog_pod import PodOptions
from olmkit.testing.context import BundleCatalog, StepContext, StepOutput
from olmkit.testing.inputs.dependencies import single_bundle_package


async def catalog(context: StepContext) -> StepOutput:
    package, release = context.subject.package, context.subject.release
    channel = min(
        release.channels, key=lambda name: name != package.default_channel, default="test"
    )
    built = await build_catalog(context, context.subject.bundle, channel)
    dependencies = [
        name
        for other in built.spec.catalog.packages.values()
        for name in other.bundles
        if other.name != package.name
    ]
    summary = f"channel {channel}" + (f", with {', '.join(dependencies)}" if dependencies else "")
    return StepOutput(summary, artifact=built)


async def build_catalog(context: StepContext, bundle: Bundle, channel: str) -> BundleCatalog:
    """The catalog as it was when this version was the channel's head, with its real edges."""
    package = context.subject.package
    blob = await asyncio.to_thread(render_bundle, bundle, image="")
    own = single_bundle_package(blob, channel, package.entry(package.find(bundle.name), channel))
    dependencies = await context.inputs.dependencies.resolve(Catalog.of(own))
    whole = Catalog.of([*own, *dependencies.blobs])
    pod = PodOptions(image=context.options.index_image)
    spec = InstallSpec(whole, bundle, channel, dependencies.bundles, pod)
    return BundleCatalog(spec, dependencies.unsatisfied)
