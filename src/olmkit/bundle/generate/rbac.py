"""Turning the roles that are bound to the operator's accounts into the CSV's permissions."""

import re
from collections.abc import Collection

from olmkit.bundle.generate.inputs import Inputs
from olmkit.objects import Object, dig, labels_of, name_of
from olmkit.yamlio import Document

_SCOPES = {"RoleBinding": "permissions", "ClusterRoleBinding": "clusterPermissions"}
_ACCOUNT_EXTRAS = ("imagePullSecrets", "secrets", "automountServiceAccountToken")
_BUILT_IN = re.compile(
    "cluster-admin|admin|edit|view|system:.*|extension-apiserver-authentication-reader"
)
"""The roles that Kubernetes itself creates."""

Grants = dict[str, dict[str, list[Object]]]
"""Rules, by the CSV's field and then by account."""


def take_permissions(inputs: Inputs, accounts: Collection[str], home: str) -> Grants:
    """Roles and bindings that other subjects need too stay in `inputs`, to become manifests."""
    grants: Grants = {scope: {} for scope in _SCOPES.values()}
    roles: dict[tuple[str, str], list[Document]] = {}
    for document in inputs.of_kind("Role", "ClusterRole"):
        roles.setdefault(_key(document.value), []).append(document)
    absorbed: list[Document] = []
    for document in inputs.of_kind(*_SCOPES):
        binding = document.value
        subjects = binding.get("subjects", [])
        named = (subject for subject in subjects if subject.get("name") in accounts)
        ours = [subject for subject in named if subject.get("kind") == "ServiceAccount"]
        for subject in ours:
            if home and (where := subject.get("namespace") or home) != home:
                inputs.report(
                    "namespace-changed",
                    document,
                    f"the binding names ServiceAccount {subject['name']} of namespace {where}, but "
                    "its rights go to the account of that name in the operator's namespace",
                    "If they are two accounts, give the operator's another name.",
                )
        role = _nearest(roles.get(_role_of(binding), []), binding)
        if ours and role and not role.value.get("aggregationRule"):
            for name in dict.fromkeys(subject["name"] for subject in ours):
                rules = grants[_SCOPES[binding["kind"]]].setdefault(name, [])
                rules += role.value.get("rules", [])
            absorbed.append(role)
            binding["subjects"] = [subject for subject in subjects if subject not in ours]
            if not binding["subjects"]:
                inputs.take([document])
        elif ours:
            _keep_binding(inputs, document, ours, has_role=role is not None)
    still_bound = {_role_of(binding.value) for binding in inputs.of_kind(*_SCOPES)}
    inputs.take(r for r in absorbed if _key(r.value) not in still_bound and not _aggregates(r))
    own = (it for it in inputs.of_kind("ServiceAccount") if name_of(it.value) in accounts)
    for account in inputs.take(own):
        _absorb_account(inputs, account, grants)
    return grants


def _nearest(roles: list[Document], binding: Object) -> Document | None:
    """Roles in different namespaces may share a name. A binding means the one in its own."""
    where = dig(binding, "metadata", "namespace")
    beside = (role for role in roles if dig(role.value, "metadata", "namespace") == where)
    return next(beside, roles[-1] if roles else None)


def _keep_binding(
    inputs: Inputs, document: Document, ours: list[Object], *, has_role: bool
) -> None:
    """A binding to a role whose rules are unknown, such as one of the cluster's own."""
    kind, name = _role_of(document.value)
    if document.value["kind"] == "RoleBinding":
        for subject in ours:
            subject.pop("namespace", None)  # it then means the binding's, which OLM chooses
    if not has_role and not _BUILT_IN.fullmatch(str(name)):
        message = f"{kind} {name} is not in the input, so the operator would lack its rules"
        inputs.leave_out(document, message, "Add the role to the input.", "error")
    elif document.value["kind"] == "ClusterRoleBinding":
        inputs.leave_out(
            document,
            f"the rules of ClusterRole {name} are not in the input, so the CSV lacks them; "
            f"the binding is kept, but works only in namespace {ours[0].get('namespace')}",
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
