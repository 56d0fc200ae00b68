"""What to test, and where."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from olmkit.errors import InputError
from olmkit.oci.options import RegistryOptions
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
    "upgrade",
    "uninstall",
)
EVERY_MODE = "all"


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The flags of `olmkit test`, under the same names. Durations are in seconds."""

    version: str | None = None
    from_versions: Sequence[str] = ()
    changed_since: str | None = None
    shard: Shard | None = None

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
    keep: bool = False
    dump_dir: Path | None = None
    dump_logs: bool = False
    """Whether a dump holds what containers wrote, in which no masking finds every secret."""
    registry: RegistryOptions = field(default_factory=RegistryOptions)

    k8s_versions: Sequence[str] = ()
    binaries: str | None = None
    jobs: int | None = None
    run: str | None = None
    run_for: float = 5
    run_deployment: str | None = None
    env: Sequence[str] = ()

    kubeconfig: str | None = None
    context: str | None = None
    install_olm: bool = False
    olm_version: str | None = None
    olm_manifests: str | None = None
    index_image: str | None = None

    def __post_init__(self) -> None:
        for name in set(self.skip) - set(STEP_NAMES):
            raise InputError(f"there is no step {name!r}; the steps are {', '.join(STEP_NAMES)}")
        for flag, given in {"--run": self.run, "--k8s-version": self.k8s_versions}.items():
            if given and self.names_a_cluster:
                raise InputError(f"{flag} needs a sandbox, so not --kubeconfig or --context")
        if self.wants_olm and not self.names_a_cluster:
            raise InputError("OLM is installed only on a cluster: pass --kubeconfig or --context")
        if self.run_deployment and not self.run:
            raise InputError("--run-deployment needs --run")
        if self.env and not self.run:
            raise InputError("--env needs --run")

    @property
    def creates_examples(self) -> bool:
        """On the user's cluster an example may provision real resources, so they must ask."""
        return not self.names_a_cluster if self.create_examples is None else self.create_examples

    @property
    def tests_several_modes(self) -> bool:
        return EVERY_MODE in self.install_modes or len(set(self.install_modes)) > 1

    @property
    def names_a_cluster(self) -> bool:
        return bool(self.kubeconfig or self.context)

    @property
    def wants_olm(self) -> bool:
        return bool(self.install_olm or self.olm_version or self.olm_manifests)
