"""What an operator says of its work, in a resource's status, in Events and in its output.

Operators have no common way to report, so these rules follow the habits of their frameworks:
controller-runtime, kopf, the Java Operator SDK, kube-rs, and the Ansible and Helm operators.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf

from olmkit.objects import Object, annotations_of, dig, name_of

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# The first match in a line is its level.
_LEVEL = re.compile(
    r"""(?i: \b(?:level|lvl|levelname|severity) "?[:=]\ ?"? (\w+) | ^(error|fatal|panic)\b )
      | ^([IWEF])\d{4}\  | \b(TRACE|DEBUG|INFO|WARN(?:ING)?|ERR(?:OR?)?|SEVERE|CRITICAL|FATAL)\b
      | ^[\w.]*(Error|Exception)(?::|$)""",
    re.VERBOSE,
)
_ERROR_LEVELS = ("e", "f", "severe", "critical", "panic", "dpanic")
_ABOUT_RECONCILING = re.compile(r"reconcil|Error during event processing", re.IGNORECASE)
_NAMES_AN_OBJECT = re.compile(r"""\b[nN]ame["']?[:=]|\[[\w.-]+/[\w.-]+\]""")
_KOPF_RESULT = re.compile(r"\b((?:Handler|Timer|Daemon) '[^']+') (succeeded|failed|has \w+)(.*)")
_KOPF_FINAL = re.compile(r" (permanently|temporarily but|with an exception and will stop)")
_KOPF_DELAY = re.compile(r"will try again in (\d+)")
_KOPF_BACKOFF = 60

_GOOD_CONDITION = re.compile(
    r"Ready|Available|Reconciled|Synced|Healthy|Deployed|Succeeded|(Reconcile)?Success(ful)?"
)
_BAD_CONDITION = re.compile(r"Degraded|Stalled|Irreconcilable|\w*(Fail(ed|ure|ing)|Error(ed)?)")
_GOOD_PHASES = ("ready", "running", "succeeded", "success", "available", "completed", "healthy")
_FAILURE_WORDS = re.compile(r"fail|error|exception|invalid|panic|unable|cannot|could not", re.I)
_PROGRESS_WORDS = re.compile(
    r"progress|pending|wait|not ?(yet )?(ready|available)|unavailable|unready|paused|suspended"
    r"|(creat|updat|start|deploy|install|provision|initiali[sz]|reconcil|scal|roll|process)ing",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Report:
    """A failure, or the success that ends the failures of the same `handler`."""

    text: str
    failed: bool = True
    certain: bool = True
    """False for a complaint that may be about something else, or no failure at all."""
    handler: str = ""
    retry_within: float = 30
    """The seconds within which a failure would come again if it lasts. `inf` if it is final."""
    retried_at_once: bool = False
    """Whether the framework retries by itself, so that silence afterwards means success."""


def from_output(line: str, example: Object) -> Report | None:
    """What a line of the operator's output says about the example."""
    line = _COLOUR.sub("", line).strip()
    name = re.escape(name_of(example))
    is_named = bool(re.search(rf"(?<![\w.-]){name}(?![\w-]|\.\w)", line))
    is_about_another = not is_named and bool(_NAMES_AN_OBJECT.search(line))
    if _KOPF_RESULT.search(line):
        return None if is_about_another else _from_kopf(line)
    level = next(filter(None, found.groups())).lower() if (found := _LEVEL.search(line)) else ""
    is_error = level in _ERROR_LEVELS or level.startswith(("err", "fatal", "exception"))
    # A conflict is the API server's ordinary way of asking for another try.
    if not is_error or is_about_another or "the object has been modified" in line:
        return None
    if "Reconciler error" not in line:
        return Report(line, certain=is_named or bool(_ABOUT_RECONCILING.search(line)))
    if "terminal error: " in line:
        return Report(line, retry_within=inf)
    return Report(line, retry_within=2, retried_at_once=True)


def from_event(event: Object) -> Report | None:
    text = f"{event.get('type')} Event {event.get('reason', '')}: {event.get('message', '')}"
    if _KOPF_RESULT.search(text):
        return _from_kopf(text)
    if event.get("type", "Normal") == "Normal":
        return None
    return Report(text, certain=bool(_FAILURE_WORDS.search(text)))


def from_status(example: Object) -> Report | None:
    """The success or failure that a resource shows now. Work in progress is neither."""
    status = example["status"] if isinstance(example.get("status"), dict) else {}
    listed = status["conditions"] if isinstance(status.get("conditions"), list) else []
    reports = [_from_condition(item) for item in listed if isinstance(item, dict)]
    for key in ("phase", "state", "status"):
        value = str(status[key]) if isinstance(status.get(key), str) else ""
        text = f"status.{key} is {value}: {status.get('message') or status.get('reason') or ''}"
        if value.lower() in _GOOD_PHASES or _FAILURE_WORDS.search(value):
            reports.append(Report(text.rstrip(": "), failed=value.lower() not in _GOOD_PHASES))
    errors = (key for key in ("error", "lastError", "errorMessage") if status.get(key))
    reports += (Report(f"status.{key}: {status[key]}") for key in errors)
    reports += map(_from_kopf_progress, annotations_of(example).values())
    # A success outranks a failure: the operator then does not report failures only.
    return min(filter(None, reports), key=lambda it: (it.failed, not it.certain), default=None)


def shows_a_result(example: Object) -> bool:
    """Whether the status has fields of the operator's own, and nothing that tells of progress."""
    status = dig(example, "status", default={})
    return isinstance(status, dict) and bool(
        status.keys() - {"kopf", "observedGeneration"}
        and not status.keys() & {"conditions", "phase", "state"}
    )


def _from_condition(condition: Object) -> Report | None:
    type_, holds = str(condition.get("type")), str(condition.get("status"))
    why = ": ".join(str(condition[key]) for key in ("reason", "message") if condition.get(key))
    text = f"condition {type_} is {holds}: {why}".rstrip(": ")
    is_good, is_bad = _GOOD_CONDITION.fullmatch(type_), _BAD_CONDITION.fullmatch(type_)
    if is_good and holds == "True":
        return Report(text, failed=False)
    if not (is_good or (is_bad and holds == "True")):
        return None
    if _FAILURE_WORDS.search(type_ + why):
        return Report(text)
    if _PROGRESS_WORDS.search(why) or (is_good and holds != "False"):
        return None
    return Report(text, certain=bool(is_bad))


def _from_kopf(text: str) -> Report | None:
    (handler, result, rest), *_ = _KOPF_RESULT.findall(text)
    report = Report(text, handler=handler)
    if result == "succeeded" or rest.startswith(" with an exception and will ignore"):
        return replace(report, failed=False)
    if result in ("has timed", "has exceeded") or _KOPF_FINAL.match(rest):
        return replace(report, retry_within=inf)
    delay = int(found[1]) if (found := _KOPF_DELAY.search(rest)) else _KOPF_BACKOFF
    return replace(report, retry_within=delay + 5) if result == "failed" else None


def _from_kopf_progress(annotation: str) -> Report | None:
    """kopf keeps each unfinished handler's last error in an annotation."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        progress = json.loads(annotation)
        if progress["retries"] and progress["message"] and not progress["success"]:
            text = f"attempt {progress['retries']} failed: {progress['message']}"
            return Report(text, retry_within=_KOPF_BACKOFF + 5)
    return None
