"""What the API server accepts in a container, but the kubelet or the runtime cannot carry out."""

import re
from collections.abc import Iterator

from olmkit.api.pods import SAFE_SYSCTLS, quantity
from olmkit.findings import Severity
from olmkit.lint.apiserver.deployment import containers, running_containers
from olmkit.lint.node import Node, grouped, items_of, repeated
from olmkit.lint.subject import Findings, Rules, Subject

rule = Rules()

_MIB = 1 << 20
# For each resource, a limit below the first size is an error, and below the second a warning.
_SMALLEST = {"memory": (_MIB, 6 * _MIB), "ephemeral-storage": (4096, _MIB)}
# What follows if the kubelet cannot run a probe or hook. It discards such a probe's result.
_ACTIONS: dict[tuple[str, ...], tuple[Severity, str]] = {
    ("startupProbe",): ("error", "the container never counts as started"),
    ("readinessProbe",): ("error", "the pod is never Ready"),
    ("livenessProbe",): ("warning", "the probe checks nothing"),
    ("lifecycle", "postStart"): ("error", "the container is killed at each start"),
    ("lifecycle", "preStop"): ("warning", "the hook never runs"),
}
_LOOPBACK = r"localhost|127\.0\.0\.1|\[?::1\]?"
_HEALTH_FLAG = r"--?health-probe-(?:bind-address|addr)[= ](?P<host>\S*):(?P<port>\d+)"
_REFERENCE = r"(?<!\$)\$\(([A-Z][A-Z0-9_]*)\)"
_SET_FOR_EVERY_POD = r"OPERATOR_CONDITION_NAME|(HTTPS?|NO)_PROXY|.+_(SERVICE_|PORT).*"
_CAPABILITIES = """
    ALL AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN
    DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE
    MAC_ADMIN MAC_OVERRIDE MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP
    SETGID SETPCAP SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT SYS_MODULE SYS_NICE SYS_PACCT
    SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM
"""


@rule
def non_root_containers_are_not_root(subject: Subject) -> Findings:
    for pod in subject.pods:
        for container in containers(pod):
            # A container's own settings override the pod's.
            settings = items_of((pod, container), "securityContext")
            in_force = {it.key: it for it in settings if it.value is not None}
            user, non_root = in_force.get("runAsUser"), in_force.get("runAsNonRoot")
            if user and non_root and non_root.value and user.value == 0:
                yield user.error(
                    "security-context-invalid",
                    f"container {container.text('name')} has runAsNonRoot with runAsUser: 0, so "
                    "the kubelet refuses to create it",
                    "Choose another user, or set runAsNonRoot: false on this container.",
                )


@rule.grouped
def capabilities_exist(subject: Subject) -> Findings:
    for name in items_of(subject.containers, "securityContext", "capabilities", "add"):
        if name.text().upper() not in _CAPABILITIES.split():
            message = f"{name.text()!r} is not a capability, so the runtime ignores or rejects it"
            remedy = "Use the name of a Linux capability, without the prefix CAP_."
            yield name.warning("security-context-invalid", message, remedy)


@rule.grouped
def sysctls_are_allowed(subject: Subject) -> Findings:
    for sysctl in items_of(subject.pods, "securityContext", "sysctls"):
        if not re.fullmatch(SAFE_SYSCTLS, name := sysctl.text("name")):
            message = f"by default, the kubelet rejects a pod that sets the unsafe sysctl {name}"
            remedy = "Remove the sysctl, or tell users to add it to allowedUnsafeSysctls on nodes."
            yield sysctl.warning("security-context-invalid", message, remedy)


@rule.grouped
def profiles_need_no_file_on_the_node(subject: Subject) -> Findings:
    for holder in subject.pods + subject.containers:
        for key in ("seccompProfile", "appArmorProfile"):
            if (profile := holder.at("securityContext", key)).get("type") == "Localhost":
                name = profile.text("localhostProfile")
                message = f"the pods start only on nodes that have the {key} {name}"
                remedy = "Use the type RuntimeDefault, or tell users to install the profile."
                yield profile.warning("security-context-invalid", message, remedy)


@rule
def volumes_can_be_mounted(subject: Subject) -> Findings:
    for pod in subject.pods:
        mounts = items_of(containers(pod), "volumeMounts")
        for volume in pod.each("volumes"):
            medium = volume.at("emptyDir", "medium")
            is_mounted = any(mount.get("name") == volume.get("name") for mount in mounts)
            if is_mounted and not re.fullmatch("|Memory|HugePages(-.+)?", medium.text()):
                message = f"the kubelet cannot make an emptyDir of the medium {medium.value!r}"
                yield medium.error("volume-invalid", message, "Use Memory, or remove the field.")


@rule.grouped
def sizes_are_large_enough(subject: Subject) -> Findings:
    remedy = "Add a unit such as Mi. A bare number is bytes, and m is a thousandth of a byte."
    for holder in subject.pods + subject.containers:
        for resource, (fatal, tight) in _SMALLEST.items():
            limit, request = (holder.at("resources", k, resource) for k in ("limits", "requests"))
            if _is_below(limit, tight):
                severity: Severity = "error" if _is_below(limit, fatal) else "warning"
                message = f"the {resource} limit {limit.value} is too small for a process to run"
                yield limit.finding("quantity-implausible", severity, message, remedy)
            elif _is_below(request, _MIB // 2):
                message = f"the {resource} request {request.value} is too small to reserve anything"
                yield request.warning("quantity-implausible", message, remedy)
    for volume in items_of(subject.pods, "volumes"):
        if _is_below(size := volume.at("emptyDir", "sizeLimit"), 4096):
            message = f"the sizeLimit {size.value} is too small for a single file"
            yield size.warning("quantity-implausible", message, remedy)


def _is_below(amount: Node, bound: int) -> bool:
    return 0 < (quantity(amount.value) or 0) < bound  # 0 means that there is no limit


@rule
def probes_and_hooks_can_run(subject: Subject) -> Findings:
    for container in subject.containers:
        for path, (severity, outcome) in _ACTIONS.items():
            action, what = container.at(*path), f"{path[-1]} of container {container.text('name')}"
            names = [port.text("name") for port in container.each("ports") if port.get("name")]
            for port in (action.at(handler, "port") for handler in ("httpGet", "tcpSocket")):
                if port.text() and port.value not in names:
                    yield port.finding(
                        "port-unknown",
                        severity,
                        f"the {what} uses a port named {port.value}, which that container lacks, "
                        f"so {outcome}",
                        "Give the port's number, or declare the name in the container's ports.",
                        [f"it has a port named {name}" for name in names],
                    )
            yield from _unsplit_command(action.at("exec", "command", 0), severity)


@rule.grouped
def probes_reach_the_container(subject: Subject) -> Findings:
    remedy = "Make the probe use the address and port on which the process listens."
    for pod in subject.pods:
        for container in running_containers(pod):
            for address, message in _misdirected_probes(pod, container):
                yield address.warning("probe-misdirected", message, remedy)


def _misdirected_probes(pod: Node, container: Node) -> Iterator[tuple[Node, str]]:
    """The kubelet probes from the node, so the pod's own loopback address is out of its reach."""
    served = re.search(_HEALTH_FLAG, " ".join(container.texts("command") + container.texts("args")))
    numbers = {port.get("name"): port.get("containerPort") for port in container.each("ports")}
    for probe in (item for item in container.each() if item.key.endswith("Probe")):
        for request in (item for item in probe.each() if item.key in ("httpGet", "tcpSocket")):
            host, port = request.at("host"), request.at("port")
            number = numbers.get(port.value) if port.text() else port.value
            if re.fullmatch(_LOOPBACK, host.text()) and not pod.get("hostNetwork"):
                yield host, f"the {probe.key} calls {host.value}, which is the node, not the pod"
            if not served or not number:
                continue
            flag, is_health_check = served[0], request.get("path") in ("/healthz", "/readyz")
            if number != int(served["port"]):
                if is_health_check and not mentions_port(pod, number):
                    yield port, f"the {probe.key} calls port {number}, but the process has {flag}"
            elif re.fullmatch(_LOOPBACK, served["host"]) and not pod.get("hostNetwork"):
                yield port, f"the kubelet cannot reach the {probe.key}'s port, because of {flag}"


def mentions_port(pod: Node, port: int) -> bool:
    """Whether a command line or a variable of the pod holds the port's number."""
    number = re.compile(rf"(?<!\d){port}(?!\d)")
    return any(
        number.search(word.text())
        for container in running_containers(pod)
        for word in (*_command_line(container), *(v.at("value") for v in container.each("env")))
    )


@rule
def ports_are_not_shared(subject: Subject) -> Findings:
    for pod in subject.pods:
        ports = {
            (container.path, port.get("containerPort")): port.at("containerPort")
            for container in running_containers(pod)
            for port in container.each("ports")
            if port.text("protocol") in ("", "TCP")
        }
        for port in repeated(ports.values()):
            message = f"two containers of a pod declare port {port.value}, but only one can bind it"
            yield port.warning("port-conflict", message, "Move one of them to another port.")


@rule
def commands_name_a_program(subject: Subject) -> Findings:
    for container in subject.containers:
        yield from _unsplit_command(container.at("command", 0), "error")


def _unsplit_command(program: Node, severity: Severity) -> Findings:
    """No shell splits `command`. A space may be part of a name, unless a flag or path follows."""
    if re.match(r"\S+\s.*\S", program.text()):
        is_certain = re.search(r"\s(--?\w|/)", program.value)
        yield program.finding(
            "command-invalid",
            severity if is_certain else "warning",
            f"{program.where} holds several words, which are taken as the name of one program",
            "Make each word an item of the list, or run the text with `sh -c`.",
        )


@rule
def variables_are_defined(subject: Subject) -> Findings:
    for container in (item for item in subject.containers if not item.get("envFrom")):
        yield from grouped(_undefined_variables(container))


def _undefined_variables(container: Node) -> Findings:
    """A variable can use only those before it. The rest of the container can use them all."""
    names = [variable.text("name") for variable in container.each("env")]
    uses = [(item.at("value"), names[:index]) for index, item in enumerate(container.each("env"))]
    uses += [(word, names) for word in _command_line(container)]
    uses += [(mount.at("subPathExpr"), names) for mount in container.each("volumeMounts")]
    remedy = "Define it in the container's env, above any variable that uses it."
    for node, defined in uses:
        for name in re.findall(_REFERENCE, node.text()):
            if name in defined or re.fullmatch(_SET_FOR_EVERY_POD, name):
                continue
            message = f"$({name}) is not defined at this point, so "
            if node.key == "subPathExpr":
                yield node.error("variable-undefined", f"{message}the mount fails", remedy)
            elif node.key != "value" or name in names:  # else it may be a template for operands
                yield node.warning("variable-undefined", f"{message}it stays as written", remedy)


def _command_line(container: Node) -> list[Node]:
    return container.each("command") + container.each("args")
