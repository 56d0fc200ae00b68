"""One operator under OLM v1, as the cluster shows it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec

from olmkit.api import keys, pins, v1
from olmkit.api.crd import schema_of
from olmkit.diagnosis import elsewhere
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Command, Step, command
from olmkit.kube.client import Client
from olmkit.kube.kinds import CRD
from olmkit.objects import (
    Object,
    annotations_of,
    condition,
    condition_holds,
    dig,
    is_terminating,
    labels_of,
    name_of,
    ref,
)
from olmkit.operators.outcome import Outcome
from olmkit.operators.preflight import ALLOW_DOWNGRADE
from olmkit.operators.publish.serving import source_name
from olmkit.semver import Version


@dataclass(frozen=True, slots=True)
class Api:
    """What sets one cluster's OLM v1 apart."""

    is_builtin: bool
    needs_account: bool
    """Whether an extension must name a ServiceAccount, as it must before v1.11.0."""

    @classmethod
    async def read(cls, client: Client) -> Self:
        """It raises if the cluster has no OLM v1."""
        if not (crd := await client.get(CRD, v1.CLUSTER_EXTENSION.resource)):
            fix = [command("olmkit olm install", "--olm", "v1")]
            message = "this cluster has no OLM v1"
            raise OlmkitError.of(Finding("olm-not-installed", "error", message, fix=fix))
        schema = schema_of(crd, v1.CLUSTER_EXTENSION.version)
        required = dig(schema, "properties", "spec", "required", default=())
        return cls(keys.ENGINE in labels_of(crd), "serviceAccount" in required)


@dataclass(frozen=True, slots=True)
class Operator:
    package: str
    namespace: str
    api: Api
    extensions: Sequence[Object]
    """All of the cluster's."""

    @classmethod
    async def read(cls, client: Client, package: str, namespace: str) -> Self:
        return cls(
            package, namespace, await Api.read(client), await client.list(v1.CLUSTER_EXTENSION)
        )

    async def again(self, client: Client) -> Self:
        return replace(self, extensions=await client.list(v1.CLUSTER_EXTENSION))

    @property
    def extension(self) -> Object | None:
        """The package's in the namespace. Of two, only one can have installed it."""
        own = [it for it in self._of_package if v1.install_namespace(it) == self.namespace]
        return max(own, key=lambda it: bool(v1.installed_bundle(it)), default=None)

    @property
    def name(self) -> str:
        """That of its extension, even if that is yet to be made. Helm allows 53 characters."""
        return name_of(self.extension or {}) or source_name(self.package).removeprefix("olmkit-")

    @property
    def bundle(self) -> str:
        """The name of the installed bundle, or an empty string."""
        return v1.installed_bundle(self.extension)

    @property
    def version(self) -> Version | None:
        return Version.try_parse(v1.installed_version(self.extension))

    @property
    def rolled_back_from(self) -> Version | None:
        return Version.try_parse(
            annotations_of(self.extension or {}).get(pins.ROLLED_BACK_FROM, "")
        )

    def is_newer_than(self, version: Version) -> bool:
        return version < (self.version or version)

    @property
    def labels(self) -> dict[str, str]:
        return {keys.PACKAGE: self.package, keys.NAMESPACE: self.namespace}

    def command(self, program: str, *arguments: str) -> Command:
        """One of olmkit's commands, for this operator's namespace and OLM."""
        return command(program, *arguments, "-n", self.namespace, "--olm", "v1")

    def require_extension(self) -> Object:
        if not self.extension:
            raise OlmkitError.of(self.not_installed())
        self.refuse_if_blocked()
        return self.extension

    def refuse_if_blocked(self) -> None:
        """Raise if an extension is in the way: one that is going, or another that would collide."""
        if self.extension:
            if is_terminating(self.extension):
                fix: list[Step] = [
                    "Finish that first:",
                    self.command("olmkit cleanup", self.package),
                ]
                raise self.already_installed("but is being removed", fix)
            return
        namesakes = (it for it in self.extensions if name_of(it) == self.name)
        for other in (*self._of_package, *namesakes):
            package, where = v1.package(other), v1.install_namespace(other)
            message = f"ClusterExtension {name_of(other)} has {package} in namespace {where}"
            fix = [
                "Under OLM v1 one install serves the whole cluster. Use that one, or remove it:",
                replace(self, namespace=where).command("olmkit cleanup", package),
            ]
            raise OlmkitError.of(
                Finding("operator-already-installed", "error", message, ref(other), fix=fix)
            )

    def already_installed(self, how: str, fix: Sequence[Step]) -> OlmkitError:
        message, extension = f"{self.package} is already installed {how}", self.extension or {}
        return OlmkitError.of(
            Finding("operator-already-installed", "error", message, ref(extension), fix=fix)
        )

    def not_installed(self) -> Finding:
        finding = Finding(
            "operator-not-installed",
            "error",
            f"OLM v1 has not installed {self.package} in namespace {self.namespace}",
            fix=["To see each operator's package and namespace:", command("olmkit list", "-A")],
        )
        places = elsewhere.among(self.extensions, self.package)
        return elsewhere.pointing_to(finding, places, self.namespace)

    def downgrade_refused(self, target: str, remedy: str = ALLOW_DOWNGRADE) -> OlmkitError:
        message, extension = f"{target} is older than the installed {self.bundle}", self.extension
        return OlmkitError.of(
            Finding("downgrade-refused", "error", message, ref(extension or {}), fix=remedy)
        )

    def outcome(self, after: Object, catalog: str, findings: Sequence[Finding]) -> Outcome:
        """The result of a command that began with this state, and ended with the extension."""
        bundle, before = v1.installed_bundle(after), self.extension or {}
        source_changed = dig(before, "spec", "source") != after["spec"]["source"]
        return Outcome(
            self.package,
            self.namespace,
            bundle,
            v1.installed_version(after),
            previous=self.bundle if self.bundle not in ("", bundle) else None,
            changed=self.bundle != bundle or source_changed,
            subscription=None,
            catalog=catalog,
            findings=tuple(dict.fromkeys(findings)),
            extension=name_of(after),
        )

    @property
    def _of_package(self) -> list[Object]:
        return [it for it in self.extensions if v1.package(it) == self.package]


def selector_for(catalog: str) -> Object:
    return {"matchLabels": {v1.METADATA_NAME: catalog}}


def selected_catalog(extension: Object) -> str | None:
    """The catalog that the extension selects by name, if it does."""
    selector = dig(extension, "spec", "source", "catalog", "selector")
    name: str | None = dig(selector, "matchLabels", v1.METADATA_NAME)
    return name


def digest(content: object) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:10]


is_pin = pins.is_exact


def deprecations(extension: Object) -> list[str]:
    """The catalog's notices about the extension's package, channels and bundle."""
    types = v1.PACKAGE_DEPRECATED, v1.CHANNEL_DEPRECATED, v1.BUNDLE_DEPRECATED
    return [condition(extension, it)["message"] for it in types if condition_holds(extension, it)]
