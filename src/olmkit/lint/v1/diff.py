"""What OLM v1 refuses in an upgrade, and what it deletes."""

from collections.abc import Iterator

from olmkit.api import v1
from olmkit.api.crd import upgrade_safety
from olmkit.api.crd.upgrade_safety import Problem
from olmkit.bundle.v1.decode import decode
from olmkit.kube.kinds import CRD
from olmkit.lint.subject import Findings, PairRules, Subject

rule = PairRules()

_TURN_OFF = (
    "If every stored resource fits, users can set the ClusterExtension's "
    "spec.install.preflight.crdUpgradeSafety.enforcement to None for this upgrade."
)
_REMEDIES = {
    "scope": "Undo the change, or define a new CRD with another name.",
    "storedVersionRemoval": "Keep the version, with `served: false` if need be, until its objects "
    "are migrated.",
}


@rule
def v1_accepts_the_new_version(_: Subject, new: Subject) -> Findings:
    yield from (finding for finding in new.bundle.problems if finding.severity == "error")


@rule
def crds_pass_the_upgrade_check(old: Subject, new: Subject) -> Findings:
    for name, crd in new.crds_by_name.items():
        # v1 checks only CRDs in apiextensions.k8s.io/v1, which are all that it can install.
        pair = old.crds_by_name.get(name), crd
        if not pair[0] or any(it and it.get("apiVersion") != CRD.api_version for it in pair):
            continue
        before, after = (decode(it.document)[0].value for it in (pair[0], crd))
        if crd.get("spec", "conversion"):  # with the webhook that the CSV gives it
            after["spec"]["conversion"] = crd.get("spec", "conversion")
        for problem, inner in _outermost(upgrade_safety.problems(before, after)):
            remedy = "Undo the change, or make it in a new version that a webhook converts."
            yield crd.at(*problem.place).error(
                "crd-upgrade-unsafe",
                f"OLM v1 refuses a change to {name}: {problem}",
                _REMEDIES.get(problem.check) or f"{remedy} {_TURN_OFF}",
                list(map(str, inner)),
            )


def _outermost(problems: list[Problem]) -> Iterator[tuple[Problem, list[Problem]]]:
    """Each problem, with those that only follow from it: a removed field fails many checks."""
    groups: dict[Problem, list[Problem]] = {}
    removals: list[Problem] = []
    for problem in problems:
        causes = (
            it
            for it in removals
            if it.version == problem.version and f"{problem.path}.".startswith(f"{it.path}.")
        )
        if cause := next(causes, None):
            groups[cause].append(problem)
            continue
        groups[problem] = []
        if problem.check == "existingFieldRemoval":
            removals.append(problem)
    yield from groups.items()


@rule
def no_crd_is_deleted(old: Subject, new: Subject) -> Findings:
    owned = new.csv.at("spec", "customresourcedefinitions", "owned")
    for name, crd in old.crds_by_name.items():
        if name in new.crds_by_name:
            continue
        if v1.is_kept(crd.value):
            message = f"the new version drops the CRD {name}, which stays as its annotation asks"
            yield owned.warning("crd-removed", message, "Tell users what to do with its resources.")
        else:
            yield owned.error(
                "crd-removed",
                f"OLM v1 deletes the CRD {name} and all its resources, as the new version lacks it",
                f"Keep the CRD, or first release it annotated with `{v1.RESOURCE_POLICY}: keep`.",
            )
