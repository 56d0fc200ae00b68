"""Making the commands in a remedy act on what the user's own command acted on."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import replace

from olmkit.findings import Finding

_CLUSTER_COMMAND = re.compile(
    r"(?:^|(?<=\$\()|(?<=# ))kubectl(?= )|\bolmkit (?:olm \w+|approve|cleanup|engine|upgrade)\b",
    re.MULTILINE,
)


def aimed(
    findings: Iterable[Finding], kubeconfig: str | None, context: str | None
) -> list[Finding]:
    """With the user's `--kubeconfig` and `--context` on each command that reaches a cluster."""
    flags = {"kubeconfig": kubeconfig, "context": context}
    words = shlex.join(f"--{flag}={value}" for flag, value in flags.items() if value)

    def aim(command: re.Match[str]) -> str:
        return f"{command[0]} {words}" if words else command[0]

    return [replace(it, remedy=_CLUSTER_COMMAND.sub(aim, it.remedy)) for it in findings]
