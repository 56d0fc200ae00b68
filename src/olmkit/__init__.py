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
    from olmkit.checks.report import Report as Validation
    from olmkit.diagnosis.diagnose import Report as Diagnosis
    from olmkit.errors import InputError, OlmkitError
    from olmkit.findings import Finding
    from olmkit.oci.options import RegistryOptions
    from olmkit.olm.install import Outcome as OlmChange
    from olmkit.olm.status import Status as OlmStatus
    from olmkit.olm.uninstall import Removal as OlmRemoval
    from olmkit.pipeline.results import PackageResult, StepResult
    from olmkit.pipeline.results import Report as Report
    from olmkit.resolver.resolve import Resolution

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
    "OlmChange": "olm.install:Outcome",
    "OlmRemoval": "olm.uninstall:Removal",
    "OlmStatus": "olm.status:Status",
    "OlmkitError": "errors:OlmkitError",
    "PackageResult": "pipeline.results:PackageResult",
    "RegistryOptions": "oci.options:RegistryOptions",
    "Report": "pipeline.results:Report",
    "Resolution": "resolver.resolve:Resolution",
    "StepResult": "pipeline.results:StepResult",
    "Validation": "checks.report:Report",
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
