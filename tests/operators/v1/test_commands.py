"""Which OLM the commands choose, and what they say of the other's flags."""

import pytest

from olmkit.api import v1
from olmkit.objects import name_of, uid_of
from olmkit.operators.preflight import RefusedError
from tests.operators import lab as v0
from tests.operators.lab import ids


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sandbox"], indirect=True)
async def test_with_both_olms_a_command_takes_v0_unless_v1_has_the_package(lab):
    bundle = lab.bundle("1.0.0")
    assert lab.cli("run", "bundle", bundle)["olm"] == "v0"
    widget = await lab.operand()
    assert set(ids(lab.cli("run", "bundle", bundle, "--olm", "v1", expect=1))) == {
        "object-already-exists"
    }
    old = v0.Lab(lab.client, lab.kubeconfig, lab.namespace, lab.folder, lab.package)
    await old.cleanup()

    said = lab.cli_text(
        "run", "bundle", bundle, "--olm", "v1", "--index-image", "example.com/opm:1"
    )
    assert "--index-image has no effect under OLM v1" in said.stderr
    (row,) = lab.cli("list")["operators"]
    assert (row["olm"], row["csv"], row["healthy"]) == ("v1", lab.name("1.0.0"), True)
    assert "no InstallPlans" in lab.cli_text("approve", lab.package, "-y", expect=2).stderr
    await old.cleanup(delete_crds=True)
    assert lab.cli("cleanup", lab.package)["olm"] == "v1"

    await old.run(bundle)
    assert uid_of(await lab.widget()) == uid_of(widget)
    await old.cleanup(delete_crds=True)


@pytest.mark.parametrize(
    "target", [pytest.param("upstream", marks=pytest.mark.real_cluster)], indirect=True
)
async def test_upstream_needs_a_push(lab):
    bundle = lab.bundle("1.0.0")
    assert ids(lab.cli("run", "bundle", bundle, "--olm", "v1", expect=1)) == ["push-needed"]
    assert lab.cli("run", "bundle", bundle, "--olm", "v1", *lab.push_flags)["olm"] == "v1"


@pytest.mark.parametrize("target", ["sandbox"], indirect=True)
async def test_v0_does_not_overwrite_a_kept_crd_that_an_extension_has_adopted(lab):
    crd = lab.crd()
    crd["metadata"]["annotations"] = {v1.RESOURCE_POLICY: "keep"}
    bundle = lab.bundle("1.0.0", crds=[crd])
    await lab.run(bundle)
    await lab.cleanup()
    await lab.run(bundle)
    old = v0.Lab(lab.client, lab.kubeconfig, f"{lab.namespace}-v0", lab.folder, lab.package)
    with pytest.raises(RefusedError) as caught:
        await old.run(bundle)
    assert [(it.id, it.object.name) for it in caught.value.findings] == [
        ("object-already-exists", name_of(crd))
    ]
