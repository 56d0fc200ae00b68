"""Fixtures for testing operators with pytest.

`cluster` holds what the fixtures return, and `scratch` does the work behind them.
pytest loads this wherever olmkit is installed, so it imports nothing until a fixture is used.
"""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from olmkit.pytest_plugin.cluster import Cluster, Namespace, Operator

_SETTINGS = {
    "bundle": ("DIR", "the bundle that olmkit_operator installs"),
    "k8s_version": ("VERSION", "the sandbox's Kubernetes version"),
    "olm": ("v0|v1", "the OLM that installs the operators (default: v0)"),
    "pods": ("simulated|real", "whether the sandbox runs the pods' images (default: simulated)"),
    "timeout": ("DURATION", "how long each helper waits (default: 2m)"),
}
_NAMESPACE = pytest.StashKey["Namespace"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("olmkit")
    for name, (metavar, text) in _SETTINGS.items():
        group.addoption(f"--olmkit-{name.replace('_', '-')}", metavar=metavar, help=text)
        parser.addini(f"olmkit_{name}", text)
    text = "accept the findings with this id"
    group.addoption("--olmkit-ignore", metavar="ID", action="append", default=[], help=text)
    parser.addini("olmkit_ignore", text, type="args")
    text = "let a local build stand in for an image in real pods"
    group.addoption("--olmkit-image", metavar="NAME=SOURCE", action="append", default=[], help=text)
    parser.addini("olmkit_image", text, type="linelist")
    text = "let real pods reach the outside network"
    group.addoption("--olmkit-egress", action="store_true", help=text)
    parser.addini("olmkit_egress", text, type="bool")
    # Not settings: only the person who runs the tests may point them at a real cluster.
    group.addoption("--olmkit-kubeconfig", metavar="FILE", help="use this cluster, not a sandbox")
    group.addoption("--olmkit-context", metavar="NAME", help="use this context, not a sandbox")
    text = "push bundles here, for upstream's OLM v1 on that cluster"
    group.addoption("--olmkit-push-to", metavar="REPOSITORY", help=text)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "olmkit_bundle(path, install_mode=None, ignore=()): what olmkit_operator installs",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A test has not passed if its operator's real pods crashed meanwhile."""
    __tracebackhide__ = True
    yield
    if _NAMESPACE in item.stash:
        item.stash[_NAMESPACE].verify()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Add doctor's findings to a failure, while the test's objects still exist."""
    report = yield
    if report.failed and _NAMESPACE in item.stash:
        report.sections.append(("olmkit doctor", item.stash[_NAMESPACE].describe()))
    return report


@pytest.fixture(scope="session")
def olmkit_cluster(pytestconfig: pytest.Config) -> Iterator["Cluster"]:
    """A sandbox with the built-in OLM, or the cluster that --olmkit-kubeconfig names."""
    from olmkit.pytest_plugin.cluster import open_cluster
    from olmkit.pytest_plugin.settings import read_settings

    with open_cluster(read_settings(pytestconfig)) as cluster:
        yield cluster


@pytest.fixture
def olmkit_namespace(
    request: pytest.FixtureRequest,
    olmkit_cluster: "Cluster",
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator["Namespace"]:
    """A new namespace, with helpers to apply, wait and install. It is cleaned up afterwards."""
    from olmkit.pytest_plugin.cluster import Namespace

    own = tmp_path_factory.getbasetemp()
    shared = own.parent if hasattr(request.config, "workerinput") else own  # under pytest-xdist
    with (
        olmkit_cluster.exclusively("pytest", shared / "olmkit.lock"),
        Namespace(olmkit_cluster, request.config.rootpath) as namespace,
    ):
        request.node.stash[_NAMESPACE] = namespace
        yield namespace
        del request.node.stash[_NAMESPACE]


@pytest.fixture
def olmkit_operator(request: pytest.FixtureRequest, olmkit_namespace: "Namespace") -> "Operator":
    """The bundle of the olmkit_bundle marker or setting, installed in olmkit_namespace."""
    __tracebackhide__ = True
    if marker := request.node.get_closest_marker("olmkit_bundle"):
        return olmkit_namespace.install(*marker.args, **marker.kwargs)
    if given := request.config.getoption("olmkit_bundle"):
        return olmkit_namespace.install(request.config.invocation_params.dir / Path(given))
    if configured := request.config.getini("olmkit_bundle"):
        return olmkit_namespace.install(configured)
    pytest.fail(
        "olmkit_operator needs a bundle: mark the test with @pytest.mark.olmkit_bundle(PATH), "
        "pass --olmkit-bundle, or set olmkit_bundle in pytest's configuration",
        pytrace=False,
    )
