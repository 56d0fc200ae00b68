"""Tables fit 80 columns, and keep every value whole."""

from types import SimpleNamespace

import pytest

from olmkit.cli.printers import local, olm, operators
from olmkit.cli.printers.output import table_lines
from olmkit.cli.printers.report import print_report
from olmkit.operators.listing import Available
from olmkit.testing.options import STEP_NAMES
from olmkit.testing.results import PackageResult, Report, StepResult
from tests.cli.test_manners import on_a_terminal
from tests.support import olmkit

PACKAGE = "ack-applicationautoscaling-controller"
NAMESPACE = "openshift-operator-lifecycle-manager"
CATALOG = "openshift-marketplace/community-operators"
CHANNELS = [f"release-v4.{minor}" for minor in range(10, 19)]
CRD = "clusterserviceversions.operators.coreos.com"
WAITING = "0 of 2 replicas are available, and the image cannot be pulled from the registry"
KUBECONFIG = "/home/alexandra/.local/state/olmkit/sandboxes/upgrade-test/kubeconfig"


def installed():
    names = {"namespace": NAMESPACE, "package": PACKAGE, "channel": CHANNELS[0], "catalog": CATALOG}
    names |= {"version": "1.12.0-202501150912", "upgrade": "1.13.0", "approval": "Manual"}
    names |= {"olm": "v1"}
    state = {"pinned": False, "problem": "", "deprecations": []}
    operators.print_installed([SimpleNamespace(**names, healthy=True, **state)])
    return [*names.values(), "healthy"]


def available():
    row = Available(PACKAGE, CATALOG, "1.0.17", dict.fromkeys(CHANNELS, ()), [])
    operators.print_available([row])
    return [PACKAGE, "1.0.17", CATALOG, *CHANNELS]


def olm_status():
    def part(kind, namespace, name, pending=None):
        item = SimpleNamespace(kind=SimpleNamespace(name=kind), namespace=namespace, name=name)
        return SimpleNamespace(item=item, pending=pending)

    parts = [part("CustomResourceDefinition", "", CRD), part("Deployment", NAMESPACE, "x", WAITING)]
    state = {"state": "unhealthy", "provider": "upstream", "version": "0.46.0", "findings": []}
    olm.print_status(SimpleNamespace(parts=parts, olm="v0", **state))
    return [CRD, f"{NAMESPACE}/x", *WAITING.replace(",", "").split()]


def sandboxes():
    box = SimpleNamespace(name="upgrade", kubernetes="1.34.3", bare=False, kubeconfig=KUBECONFIG)
    box.engines, box.upstream_olm, box.pods = ["v0", "v1"], None, "simulated"
    local.print_sandboxes([box])
    return ["upgrade", "1.34.3", "v0", "v1", "simulated", KUBECONFIG]


def batch():
    steps = [StepResult(name, "passed") for name in STEP_NAMES]
    print_report(Report([PackageResult(PACKAGE, "1.0.17", "1.34.3", "real", steps)] * 2))
    return [PACKAGE, *STEP_NAMES]


@pytest.mark.parametrize("print_it", [installed, available, olm_status, sandboxes, batch])
def test_a_table_of_long_names_fits_and_loses_none(capsys, print_it):
    values = print_it()
    text = capsys.readouterr().out
    assert [line for line in text.splitlines() if len(line) > 80] == []
    assert set(values) - set(text.replace(",", " ").split()) == set()


@pytest.mark.parametrize("command", ["explain", "cache list", "bundle validate --list-optional"])
def test_a_commands_table_fits_a_pipe(command):
    lines = olmkit(*command.split(), env={"COLUMNS": 200}).stdout.splitlines()
    assert max(map(len, lines[1:])) <= 80


def test_a_table_follows_the_width_of_the_terminal():
    text = on_a_terminal("bundle", "validate", "--list-optional", COLUMNS="200", NO_COLOR="1")
    assert text.split("\n")[0].split() == ["NAME", "LABELS", "DESCRIPTION"]
    text = on_a_terminal("bundle", "validate", "--list-optional", COLUMNS="60", NO_COLOR="1")
    assert max(map(len, text.splitlines())) <= 60


def test_what_does_not_fit_goes_below_its_row():
    rows = [("widget", "1.0.0", "olm/operatorhubio-catalog"), ("gadget", "2.0.0", None)]
    assert table_lines(("NAME", "VERSION", "CATALOG"), rows, 80)[2] == "gadget  2.0.0    -"
    assert table_lines(("NAME", "VERSION", "CATALOG"), [rows[0], *rows], 36) == [
        "NAME    VERSION",
        *["widget  1.0.0", "  catalog: olm/operatorhubio-catalog"] * 2,
        "gadget  2.0.0",
    ]


def test_one_long_name_does_not_widen_a_long_table():
    lines = table_lines(("NAME", "CATALOG"), [("a", "olm/hub")] * 40 + [("b" * 75, "olm/hub")], 80)
    assert (lines[1], lines[-2:]) == ("a     olm/hub", ["b" * 75, "  catalog: olm/hub"])
