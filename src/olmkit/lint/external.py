"""The user's own validators, by operator-sdk's protocol: a folder in, a JSON result out."""

import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from olmkit import yamlio
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, Severity

_SEVERITIES: dict[str, Severity] = {"errors": "error", "warnings": "warning"}


def run_validator(program: str, folder: Path) -> Iterator[Finding]:
    try:
        done = subprocess.run([program, folder], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    except OSError as error:
        raise InputError(f"cannot run the validator: {error.strerror}", file=program) from None
    if done.returncode:
        raise OlmkitError(f"the validator {program} exited with status {done.returncode}")
    documents = yamlio.parse(done.stdout, file=f"the output of {program}")
    result = _fields(documents[0].value if documents else None, program)
    for key, severity in _SEVERITIES.items():
        items = result.get(key) or []
        for item in (_fields(item, program) for item in (items if type(items) is list else [None])):
            parts = (item.get(name) for name in ("field", "badvalue", "detail"))
            message = ": ".join(str(part) for part in parts if part) or str(item.get("type"))
            yield Finding(
                "external-validator", severity, message, evidence=[program], file=str(folder)
            )


def _fields(value: Any, program: str) -> dict[str, Any]:
    """An object's fields in lower case, since Go reads them in any."""
    if not isinstance(value, dict):
        raise OlmkitError(f'the validator {program} must print {{"errors": [{{"detail": ...}}]}}')
    return {key.lower(): item for key, item in value.items()}
