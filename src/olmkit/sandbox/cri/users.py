"""Who a container runs as, decided as containerd decides it."""

from dataclasses import dataclass

from olmkit.errors import OlmkitError
from olmkit.sandbox.cri.api import Message
from olmkit.sandbox.images.unpacked import Unpacked

_STRICT_GROUPS = 1


@dataclass(frozen=True, slots=True)
class User:
    uid: int
    gid: int
    groups: frozenset[int]
    """Includes `gid`. The others count for access to files, but `id` does not show them."""
    home: str


def find(security: Message, image: Unpacked) -> User:
    """The user that a security context asks for, or else the image's, by the image's accounts."""
    user, _, group = (image.config.get("User") or "").partition(":")
    if security.HasField("run_as_user"):
        user, group = str(security.run_as_user.value), ""
    elif security.run_as_username:
        user, group = security.run_as_username, ""
    if security.HasField("run_as_group"):
        group = str(security.run_as_group.value)

    accounts, groups = _table(image, "/etc/passwd"), _table(image, "/etc/group")
    uid = _number(user or "0", accounts, "user", "/etc/passwd")
    account = next((row for row in accounts if row[0] == user), None) or next(
        (row for row in accounts if int(row[2]) == uid), ["", "", "", "0", "", "/"]
    )
    gid = _number(group or account[3] or "0", groups, "group", "/etc/group")
    member_of = {gid, *security.supplemental_groups}
    if account[0] and security.supplemental_groups_policy != _STRICT_GROUPS:
        member_of |= {int(row[2]) for row in groups if account[0] in row[3].split(",")}
    return User(uid, gid, frozenset(member_of), account[5] or "/")


def locate(image: Unpacked, name: str) -> str:
    try:
        return image.locate(name)
    except ValueError as error:
        raise OlmkitError(f"cannot find {name} in the image: {error}") from None


def _table(image: Unpacked, name: str) -> list[list[str]]:
    """The rows of a file of accounts, each with at least six columns, the third being its id."""
    path = image.root / locate(image, name)
    if not path.is_file():
        return []
    with path.open(errors="replace") as file:
        rows = [line.strip().split(":") + [""] * 5 for line in file.read(4 << 20).splitlines()]
    return [row for row in rows if row[2].isdecimal()]


def _number(name: str, rows: list[list[str]], kind: str, file: str) -> int:
    if name.isdecimal():
        return int(name)
    for row in rows:
        if row[0] == name:
            return int(row[2])
    raise OlmkitError(f"the image has no {kind} {name!r} in its {file}")
