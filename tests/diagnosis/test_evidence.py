import pytest

from olmkit.api.kinds import INSTALL_PLAN
from olmkit.diagnosis.cause import quote


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        ("[]api.Version{api.Version{Name:" + '"v1", ' * 200 + "}}: ", ""),
        ('[{"name":"v1"},{"name":"v2"}]: ', ""),
        ('"v1": ', '"v1": '),
    ],
    ids=["go", "json", "scalar"],
)
def test_the_reason_for_a_refusal_survives_a_long_value(value, kept):
    said = quote(INSTALL_PLAN.new("p", "n"), f"spec.versions: Invalid value: {value}must be unique")
    assert said == f"InstallPlan/n/p: spec.versions: Invalid value: {kept}must be unique"
