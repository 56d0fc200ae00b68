"""Reading a cluster catalog's bundle, and an installed operator, for a review."""

import pytest

from olmkit.api import kinds as olm
from olmkit.api.rbac import policy_rule
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.oci.options import RegistryOptions
from olmkit.operators.v0.catalogs import CatalogReader
from olmkit.operators.v0.packages import PackageQuery
from olmkit.operators.v0.subscribe import install_package
from tests import builders
from tests.support import olmkit


async def test_a_bundle_is_read_through_the_image_of_its_catalog(lab, images):
    *blobs, listed = builders.catalog_blobs(lab.package)
    listed["image"] = lab.push(images, lab.bundle("1.0.0"), "v1")
    builders.write_yaml(lab.folder / "catalog" / "catalog.yaml", *blobs, listed)
    image = f"{images.registry.host}/{lab.package}-catalog:1"
    push = "catalog", "push", lab.folder / "catalog", image, "--base-image", images.opm
    olmkit(*push, *images.flags)
    spec = {"sourceType": "grpc", "image": image}
    await lab.client.apply(olm.CATALOG_SOURCE.new("store", lab.namespace, spec=spec))
    if images.flags:  # upstream OLM, whose pod must answer although the tag is gone
        await lab.until(olm.CATALOG_SOURCE, "store", lambda it: not readiness.pending(it))
    mirrors = {image.rpartition(":")[0]: f"{images.registry.host}/gone"} if images.flags else {}

    reader = CatalogReader(
        lab.client, RegistryOptions(use_http=bool(images.flags), mirrors=mirrors)
    )
    bundle = await reader.bundle((lab.namespace, "store"), lab.package, lab.name("1.0.0"))
    assert sorted(obj["kind"] for obj in bundle.objects) == [olm.CSV.name, kinds.CRD.name]
    with pytest.raises(OlmkitError, match="does not hold the manifests"):
        await reader.bundle((lab.namespace, "store"), lab.package, lab.name("2.0.0"))
    await lab.client.delete(olm.CATALOG_SOURCE, "store", lab.namespace)


@pytest.mark.slow
async def test_a_change_shows_only_what_the_installed_version_lacks(lab):
    def role(verbs):
        return kinds.ROLE.new(lab.package, rules=[policy_rule(verbs, "", "secrets")])

    def binding(name, subject, namespace=None):
        reference = {"apiGroup": kinds.ROLE.group, "kind": "Role", "name": lab.package}
        return kinds.ROLE_BINDING.new(name, namespace, roleRef=reference, subjects=[subject])

    # Only the first version ships the binding, and only the second has the wider role.
    own, needed = f"{lab.package}-operator", lab.beside()
    gadget = needed.crd("Gadget")
    await lab.publish(
        lab.bundle("1.0.0", role("get"), binding("own", {"kind": "ServiceAccount", "name": own})),
        lab.bundle("1.1.0", role("get list"), replaces="1.0.0"),
        lab.bundle("1.2.0", role("get"), replaces="1.1.0", requires=[gadget]),
        needed.bundle("1.0.0", crds=[gadget]),
    )
    await lab.call(install_package, PackageQuery(lab.package, version="1.0.0"))
    await lab.client.apply(binding("theirs", {"kind": "User", "name": "ann"}, lab.namespace))
    await lab.waiting_plan("1.1.0")
    [view] = lab.cli("approve", lab.package, "--dry-run")["inspections"]
    assert view["replaces"] == lab.name("1.0.0")
    [danger] = view["dangers"]
    assert sorted(danger["subjects"]) == [f"ServiceAccount {lab.namespace}/{own}", "User ann"]
    assert [(it["verbs"], it["resources"]) for it in view["rights"]] == [
        (["list"], ["secrets"])
    ] * 2
    assert view["apis"] == view["dependencies"] == view["images"] == []
    assert not any(view["removed"].values())

    preview = lab.cli("upgrade", lab.package, "--to", "1.2.0", "--dry-run")
    [passing] = preview["inspection"]["dangers"]
    assert f"only while {lab.name('1.1.0')} runs" in passing["message"]
    assert [it["csv"] for it in preview["dependencies"]] == [needed.name("1.0.0")]
