"""`olmkit run bundle` and `run bundle-upgrade`, which serve one bundle as a catalog."""

from collections.abc import Collection, Iterable

from olmkit.api import subscription as subs
from olmkit.api.installmode import InstallMode
from olmkit.bundle.model import Bundle
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import render_bundle
from olmkit.errors import OlmkitError
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import Object
from olmkit.operators.installer import InstallSpec
from olmkit.operators.outcome import Outcome
from olmkit.operators.publish import serving
from olmkit.operators.publish.catalog_pod import PodOptions
from olmkit.operators.v0 import state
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
    plan = ReplacementPlan.of(await state.read_operator(client, bundle.package, namespace), bundle)
    plan.refuse_other_install()
    plan.refuse_reinstall()
    return await _deploy(client, plan, pod, dependencies, mode, deadline, ignore)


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
    operator = await state.read_operator(client, bundle.package, namespace)
    if not operator.subscription and not operator.csvs:
        raise OlmkitError.of(state.not_installed(operator))
    plan = ReplacementPlan.of(operator, bundle)
    if not allow_downgrade:
        plan.refuse_downgrade()
    if not reinstall:
        plan.refuse_reinstall()
    return await _deploy(client, plan, pod, dependencies, None, deadline, ignore)


async def _deploy(
    client: Client,
    plan: ReplacementPlan,
    pod: PodOptions | None,
    dependencies: Catalog | None,
    mode: InstallMode | None,
    deadline: Deadline,
    ignore: Collection[str],
) -> Outcome:
    others = dependencies.blobs if dependencies else await _still_in_use(client, plan.operator)
    # Our catalog holds nothing newer, and a Manual Subscription would hold up the neighbours.
    return await deploy(
        client,
        _spec(plan, others, pod or PodOptions()),
        plan.operator,
        deadline=deadline,
        mode=mode,
        manual=False,
        deleted=plan.to_delete,
        findings=list(plan.findings()),
        ignore=ignore,
    )


def _spec(plan: ReplacementPlan, others: Iterable[Object], pod: PodOptions) -> InstallSpec:
    """The bundle in the channel that the Subscription follows, so that only its source changes."""
    bundle, package = plan.bundle, plan.bundle.package
    channels = [subs.channel(plan.operator.subscription), bundle.metadata.default_channel]
    if channels[1] not in bundle.channels:
        channels[1:] = bundle.channels
    channel = next(filter(None, channels), "default")
    entries = [plan.entry().to_json()]
    blobs: list[Object] = [
        {"schema": schemas.PACKAGE, "name": package, "defaultChannel": channel},
        {"schema": schemas.CHANNEL, "name": channel, "package": package, "entries": entries},
        render_bundle(bundle, image=""),
        *(blob for blob in others if schemas.package_of(blob) != package),
    ]
    return InstallSpec(Catalog.of(blobs), bundle, channel, pod=pod)


async def _still_in_use(client: Client, operator: Operator) -> list[Object]:
    """Our last catalog, if dependencies came from it: without them nothing would resolve."""
    ours = operator.namespace, serving.source_name(operator.package)
    if ours not in map(subs.catalog, operator.neighbours):
        return []
    source = await serving.read_source(client, operator.package, operator.namespace)
    return await serving.read_blobs(client, source) if source else []
