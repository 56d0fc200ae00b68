"""Reading an OperatorCondition."""

from olmkit.objects import Object, dig


def not_upgradeable(conditions: Object) -> str:
    """Why the operator must not be upgraded now, if so. An administrator's override wins."""

    def upgradeable(*path: str) -> Object:
        listed = dig(conditions, *path, default=())
        return next((item for item in listed if item.get("type") == "Upgradeable"), {})

    if verdict := upgradeable("spec", "overrides"):
        holds = verdict["status"] != "True"
    elif verdict := upgradeable("spec", "conditions"):
        holds = verdict["status"] == "False"
    else:  # operators that use v1 write the status
        verdict = upgradeable("status", "conditions")
        if verdict and verdict.get("observedGeneration") != conditions["metadata"]["generation"]:
            stale = verdict.get("status")
            return f'the operatorcondition status "Upgradeable"="{stale}" is outdated'
        holds = verdict.get("status") == "False"
    return f"the operator is not upgradeable: {verdict.get('message', '')}" if holds else ""
