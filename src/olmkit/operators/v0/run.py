"""Running one bundle, as a catalog of its own."""

import hashlib
from collections.abc import Collection
from dataclasses import replace

from olmkit.bundle.model import Bundle
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import manifest_json, render_bundle
from olmkit.diagnosis.wait import Deadline
from olmkit.errors import OlmkitError
from olmkit.kube.client import Client
from olmkit.objects import Object, annotations_of, dig, name_of
from olmkit.operators import marks
from olmkit.operators.installer import InstallSpec
from olmkit.operators.outcome import Outcome
from olmkit.operators.publish import serving
from olmkit.operators.publish.catalog_pod import PodOptions
from olmkit.operators.v0 import replacement, state
from olmkit.operators.v0.groups import InstallMode
from olmkit.operators.v0.install import deploy
from olmkit.operators.v0.replacement import ReplacementPlan
from olmkit.operators.v0.state import Operator


async def run_bundle(
    client: Client,
    bundle: Bundle,
    namespace: str,
    *,
    deadline: Deadline,
    mode: InstallMode | None = None,
    pod: PodOptions | None = None,
    dependencies: Catalog | None = None,
    ignore: Collection[str] = (),
) -> Outcome:
    """Install the bundle, or redeploy it if it was edited since."""
    bundle = _stamped(bundle)
    await state.require_olm(client)
    operator = await Operator.read(client, bundle.package, namespace)
    plan = ReplacementPlan.of(operator, bundle)
    replacement.refuse_to_install(operator, bundle, plan)
    replacement.refuse_to_reinstall(operator, plan)
    offer = await _offer(client, operator, bundle, plan, pod, dependencies)
    return await _run(client, operator, offer, plan, mode, deadline, ignore)


async def upgrade_bundle(
    client: Client,
    bundle: Bundle,
    namespace: str,
    *,
    deadline: Deadline,
    pod: PodOptions | None = None,
    dependencies: Catalog | None = None,
    allow_downgrade: bool = False,
    reinstall: bool = False,
    ignore: Collection[str] = (),
) -> Outcome:
    """Upgrade to the bundle, whoever installed the operator and from whichever catalog."""
    bundle = _stamped(bundle)
    await state.require_olm(client)
    operator = await Operator.read(client, bundle.package, namespace)
    if not operator.subscription and not operator.csvs:
        raise OlmkitError.of(state.not_installed(operator))
    plan = ReplacementPlan.of(operator, bundle)
    if not allow_downgrade:
        replacement.refuse_downgrade(operator, bundle, plan)
    if not reinstall:
        replacement.refuse_to_reinstall(operator, plan)
    offer = await _offer(client, operator, bundle, plan, pod, dependencies)
    return await _run(client, operator, offer, plan, None, deadline, ignore)


async def _run(
    client: Client,
    operator: Operator,
    offer: InstallSpec,
    plan: ReplacementPlan,
    mode: InstallMode | None,
    deadline: Deadline,
    ignore: Collection[str],
) -> Outcome:
    # Our catalog holds nothing newer, and a Manual Subscription would hold up the neighbours.
    return await deploy(
        client,
        offer,
        operator,
        deadline=deadline,
        mode=mode,
        manual=False,
        doomed=[csv for csv in operator.csvs if name_of(csv) in plan.doomed],
        findings=list(replacement.remarks(operator, offer.bundle, plan)),
        ignore=ignore,
    )


async def _offer(
    client: Client,
    operator: Operator,
    bundle: Bundle,
    plan: ReplacementPlan,
    pod: PodOptions | None,
    dependencies: Catalog | None,
) -> InstallSpec:
    """The bundle in the channel that the Subscription follows, so that only its source changes."""
    package = bundle.package
    channels = [dig(operator.subscription, "spec", "channel"), bundle.metadata.default_channel]
    if channels[1] not in bundle.channels:
        channels[1:] = bundle.channels
    channel = next(filter(None, channels), "default")
    entries = [plan.entry(bundle).to_json()]
    others = dependencies.blobs if dependencies else await _still_in_use(client, operator)
    blobs = [
        {"schema": schemas.PACKAGE, "name": package, "defaultChannel": channel},
        {"schema": schemas.CHANNEL, "name": channel, "package": package, "entries": entries},
        render_bundle(bundle, image=""),
        *(blob for blob in others if schemas.package_of(blob) != package),
    ]
    return InstallSpec(Catalog.of(blobs), bundle, channel, pod=pod or PodOptions())


async def _still_in_use(client: Client, operator: Operator) -> list[Object]:
    """Our last catalog, if dependencies came from it: without them nothing would resolve."""
    ours = operator.namespace, serving.source_name(operator.package)
    if ours not in map(state.catalog_of, operator.neighbours):
        return []
    source = await serving.read_source(client, operator.package, operator.namespace)
    return await serving.read_blobs(client, source) if source else []


def _stamped(bundle: Bundle) -> Bundle:
    """The bundle with a digest of its content on its CSV, by which a later run sees an edit."""
    declared = [item.value for item in (*bundle.metadata.dependencies, *bundle.metadata.properties)]
    content = manifest_json({"manifests": bundle.objects, "metadata": declared})
    digest = hashlib.sha256(content).hexdigest()[:32]
    annotations = annotations_of(bundle.csv) | {marks.DIGEST: digest}
    csv = bundle.csv | {"metadata": bundle.csv["metadata"] | {"annotations": annotations}}
    document = replace(bundle.csv_document, value=csv)
    manifests = tuple(document if it is bundle.csv_document else it for it in bundle.manifests)
    return replace(bundle, csv_document=document, manifests=manifests)
