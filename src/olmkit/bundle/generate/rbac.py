"""Turning the roles that are bound to the operator's accounts into the CSV's permissions."""

from collections.abc import Collection

from olmkit.bundle.generate.inputs import Inputs
from olmkit.objects import Object, dig, labels_of, name_of
from olmkit.yamlio import Document

_SCOPES = {"RoleBinding": "permissions", "ClusterRoleBinding": "clusterPermissions"}
_ACCOUNT_EXTRAS = ("imagePullSecrets", "secrets", "automountServiceAccountToken")

Grants = dict[str, dict[str, list[Object]]]
"""Rules, by the CSV's field and then by account."""


def take_permissions(inputs: Inputs, accounts: Collection[str]) -> Grants:
    """What concerns other subjects too stays among the inputs, to become manifests."""
    grants: Grants = {scope: {} for scope in _SCOPES.values()}
    roles = {_key(role.value): role for role in inputs.of_kind("Role", "ClusterRole")}
    absorbed = {}
    spent: list[Document] = []
    for document in inputs.of_kind(*_SCOPES):
        binding = document.value
        subjects = binding.get("subjects", [])
        ours = [
            s for s in subjects if s.get("kind") == "ServiceAccount" and s.get("name") in accounts
        ]
        role = roles.get(_role_of(binding))
        if ours and role and not role.value.get("aggregationRule"):
            for name in dict.fromkeys(subject["name"] for subject in ours):
                rules = grants[_SCOPES[binding["kind"]]].setdefault(name, [])
                rules += role.value.get("rules", [])
            absorbed[_role_of(binding)] = role
            binding["subjects"] = [subject for subject in subjects if subject not in ours]
            spent += [] if binding["subjects"] else [document]
        elif ours:
            _keep_binding(inputs, document, ours)
    inputs.take(spent)
    still_bound = {_role_of(binding.value) for binding in inputs.of_kind(*_SCOPES)}
    inputs.take(r for key, r in absorbed.items() if key not in still_bound and not _aggregates(r))
    for account in inputs.take(
        a for a in inputs.of_kind("ServiceAccount") if name_of(a.value) in accounts
    ):
        _absorb_account(inputs, account, grants)
    return grants


def _keep_binding(inputs: Inputs, document: Document, ours: list[Object]) -> None:
    """A binding to a role whose rules are unknown, such as one of the cluster's own."""
    if document.value["kind"] == "RoleBinding":
        for subject in ours:
            subject.pop("namespace", None)  # it then means the binding's, which OLM chooses
        return
    inputs.leave_out(
        document,
        f"the rules of ClusterRole {_role_of(document.value)[1]} are not in the input, so the CSV "
        f"lacks them; the binding is kept, but works only in namespace {ours[0].get('namespace')}",
        "Bind a ClusterRole of your own that has those rules.",
    )


def _absorb_account(inputs: Inputs, document: Document, grants: Grants) -> None:
    name = name_of(document.value)
    if name != "default" and all(name not in granted for granted in grants.values()):
        grants["permissions"][name] = []  # OLM creates only the accounts that are listed
    lost = [key for key in _ACCOUNT_EXTRAS if document.value.get(key) not in (None, [], True)]
    lost += ["annotations"] if dig(document.value, "metadata", "annotations") else []
    if lost:
        message = f"OLM creates this account itself, without its {' and '.join(lost)}"
        inputs.leave_out(document, message, "Move what you can to the Deployment's pod template.")


def _aggregates(role: Document) -> bool:
    """Whether the role also adds its rules to others, such as the cluster's `view`."""
    return any("aggregate-to" in label for label in labels_of(role.value))


def _key(role: Object) -> tuple[str, str]:
    return role["kind"], name_of(role)


def _role_of(binding: Object) -> tuple[str, str]:
    return dig(binding, "roleRef", "kind"), dig(binding, "roleRef", "name")
