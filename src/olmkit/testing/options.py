"""What to test, and where."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from olmkit.api.openshift import Release
from olmkit.api.v1 import Olm
from olmkit.errors import InputError
from olmkit.oci.options import RegistryOptions
from olmkit.sandbox import Pods
from olmkit.testing.inputs.selection import Shard

STEP_NAMES = (
    "lint",
    "diff",
    "catalog",
    "cluster",
    "olm",
    "install",
    "examples",
    "run",
    "check",
    "upgrade",
    "uninstall",
)
EVERY_MODE = EVERY_VERSION = "all"


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The flags of `olmkit test`, under the same names. Durations are in seconds."""

    packages: Sequence[str] = ()
    channels: Sequence[str] = ()
    version: str | None = None
    from_versions: Sequence[str] = ()
    changed_since: str | None = None
    shard: Shard | None = None

    olms: Sequence[Olm] = ("v0",)
    skip: Collection[str] = ()
    ignore: Collection[str] = ()
    strict: bool = False
    install_modes: Sequence[str] = ()
    namespace: str | None = None
    apply: Sequence[Path] = ()
    catalogs: Sequence[str] = ()
    create_examples: bool | None = None
    """None leaves it to `creates_examples`."""
    timeout: float = 120
    """For each step."""
    check: str | None = None
    check_timeout: float = 600
    keep: bool = False
    dump_dir: Path | None = None
    dump_logs: bool = False
    """Whether a dump holds what containers wrote, in which no masking finds every secret."""
    registry: RegistryOptions = field(default_factory=RegistryOptions)

    k8s_versions: Sequence[str] = ()
    openshift: Sequence[str] = ()
    binaries: str | None = None
    jobs: int | None = None
    pods: Pods = "simulated"
    images: Mapping[str, str] = field(default_factory=dict)
    egress: bool = False
    run: str | None = None
    run_for: float | None = None
    """None leaves it to the kind of `RunningOperator`, and lets a watch of real pods end early."""
    run_deployment: str | None = None
    env: Sequence[str] = ()

    kubeconfig: str | None = None
    context: str | None = None
    install_olm: bool = False
    olm_version: str | None = None
    olm_manifests: str | None = None
    index_image: str | None = None
    push_to: str | None = None

    def __post_init__(self) -> None:
        for name in set(self.skip) - set(STEP_NAMES):
            raise InputError(f"there is no step {name!r}; the steps are {', '.join(STEP_NAMES)}")
        if self.pods not in get_args(Pods):
            raise InputError(f"pods are `simulated` or `real`, not {self.pods!r}")
        self._check_olms()
        has_pods = self.pods == "real"
        for_pods = {"--image": self.images, "--egress": self.egress}
        for_sandbox = {"--run": self.run, "--k8s-version": self.k8s_versions, "--pods": has_pods}
        for_sandbox["--openshift"] = self.openshift
        for flag, given in (for_sandbox | for_pods).items():
            if given and self.names_a_cluster:
                raise InputError(f"{flag} needs a sandbox, so not --kubeconfig or --context")
            if given and flag in for_pods and not has_pods:
                raise InputError(f"{flag} needs --pods real")
        if self.run and has_pods:
            raise InputError("--run takes the place of the operator's pod, so not --pods real")
        if self.wants_olm and not (self.names_a_cluster or has_pods):
            raise InputError(
                "upstream's OLM needs real pods: pass --pods real, --kubeconfig or --context"
            )
        if self.wants_olm and "olm" in self.skip and not self.names_a_cluster:
            raise InputError("with --skip olm, the sandbox would have no OLM")
        if self.check is not None and not self.check.strip():
            raise InputError("--check needs a command")
        if self.images:
            from olmkit.sandbox.images import stand_ins

            stand_ins.check(self.images)
        if self.run_deployment and not self.run:
            raise InputError("--run-deployment needs --run")
        if self.env and not self.run:
            raise InputError("--env needs --run")

    def _check_olms(self) -> None:
        if not self.olms or set(self.olms) - set(get_args(Olm)):
            raise InputError(f"--olm is `v0` or `v1`, not {', '.join(self.olms)!r}")
        if "v1" not in self.olms and self.push_to:
            raise InputError("--push-to needs --olm v1")
        if "v1" in self.olms and self.wants_olm:
            raise InputError(
                "--install-olm, --olm-version and --olm-manifests are for OLM v0. To test on "
                "upstream's v1, run `olmkit olm install --olm v1`, and name that cluster"
            )
        if "v0" not in self.olms:
            for mode in set(self.install_modes) - {EVERY_MODE, "AllNamespaces"}:
                raise InputError(
                    f"OLM v1 installs only in AllNamespaces, so not --install-mode {mode}"
                )
            if self.index_image:
                raise InputError("OLM v1 runs no pod for a catalog, so not --index-image")

    @property
    def platforms(self) -> list[tuple[str | None, Release | None]]:
        """Each Kubernetes to test on, with its release of OpenShift. None is the default."""
        if not self.openshift:
            return [(it, None) for it in dict.fromkeys(self.k8s_versions)] or [(None, None)]
        try:
            releases = list(dict.fromkeys(map(Release.parse, self.openshift)))
        except ValueError as error:
            raise InputError(f"--openshift: {error}") from None
        minors = {f"{it.kubernetes.major}.{it.kubernetes.minor}": it for it in releases}
        patches = {".".join(it.removeprefix("v").split(".")[:2]): it for it in self.k8s_versions}
        for minor in patches.keys() - minors.keys():
            have = ", ".join(f"OpenShift {it} has Kubernetes {key}" for key, it in minors.items())
            raise InputError(
                f"{have}, so --openshift conflicts with --k8s-version {patches[minor]}"
            )
        return [(patches.get(minor, minor), release) for minor, release in minors.items()]

    @property
    def creates_examples(self) -> bool:
        """On the user's cluster an example may provision real resources, so they must ask."""
        return not self.names_a_cluster if self.create_examples is None else self.create_examples

    @property
    def runs_code(self) -> bool:
        """Whether the operator's code runs in a sandbox."""
        return bool(self.run) or self.pods == "real"

    @property
    def has_run_step(self) -> bool:
        return self.runs_code or (self.names_a_cluster and self.creates_examples)

    @property
    def checks(self) -> bool:
        return bool(self.check) and "check" not in self.skip

    @property
    def tests_several_modes(self) -> bool:
        return EVERY_MODE in self.install_modes or len(set(self.install_modes)) > 1

    @property
    def names_a_cluster(self) -> bool:
        return bool(self.kubeconfig or self.context)

    @property
    def wants_olm(self) -> bool:
        return bool(self.install_olm or self.olm_version or self.olm_manifests)
