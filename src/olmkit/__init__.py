"""Install, test and debug Kubernetes operators that ship through OLM.

The names in `__all__` and the coroutines in `olmkit.aio` are the public library; every other
module may change. Each name loads on first use, so importing this costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from olmkit import aio
    from olmkit._blocking import (
        diagnose,
        install_olm,
        olm_status,
        resolve,
        test,
        uninstall_olm,
        upgrade_olm,
        validate,
    )
    from olmkit.diagnosis.diagnose import Report as Diagnosis
    from olmkit.errors import InputError, OlmkitError
    from olmkit.findings import Finding
    from olmkit.lint.report import Report as Validation
    from olmkit.oci.options import RegistryOptions
    from olmkit.olm.install.converge import Outcome as OlmChange
    from olmkit.olm.status import Status as OlmStatus
    from olmkit.olm.uninstall.remove import Removal as OlmRemoval
    from olmkit.resolver.v0.resolve import Resolution
    from olmkit.testing.results import PackageResult, StepResult
    from olmkit.testing.results import Report as Report

__all__ = [
    "Diagnosis",
    "Finding",
    "InputError",
    "OlmChange",
    "OlmRemoval",
    "OlmStatus",
    "OlmkitError",
    "PackageResult",
    "RegistryOptions",
    "Report",
    "Resolution",
    "StepResult",
    "Validation",
    "aio",
    "diagnose",
    "install_olm",
    "olm_status",
    "resolve",
    "test",
    "uninstall_olm",
    "upgrade_olm",
    "validate",
]

_TYPES = {
    "Diagnosis": "diagnosis.diagnose:Report",
    "Finding": "findings:Finding",
    "InputError": "errors:InputError",
    "OlmChange": "olm.install.converge:Outcome",
    "OlmRemoval": "olm.uninstall.remove:Removal",
    "OlmStatus": "olm.status:Status",
    "OlmkitError": "errors:OlmkitError",
    "PackageResult": "testing.results:PackageResult",
    "RegistryOptions": "oci.options:RegistryOptions",
    "Report": "testing.results:Report",
    "Resolution": "resolver.v0.resolve:Resolution",
    "StepResult": "testing.results:StepResult",
    "Validation": "lint.report:Report",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'olmkit' has no attribute {name!r}")
        if name == "aio":
            return importlib.import_module("olmkit.aio")
        module, _, attribute = _TYPES.get(name, f"_blocking:{name}").partition(":")
        return getattr(importlib.import_module(f"olmkit.{module}"), attribute)

    def __dir__() -> list[str]:
        return __all__
