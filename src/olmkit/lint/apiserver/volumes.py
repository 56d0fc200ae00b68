"""A pod's volumes, and its containers' mounts."""

import re
from collections.abc import Collection

from olmkit.lint.apiserver import names
from olmkit.lint.apiserver.container import pod_field
from olmkit.lint.node import FieldErrors, Node

_NEEDED = {
    "secret": ("secretName",),
    "configMap": ("name",),
    "hostPath": ("path",),
    "persistentVolumeClaim": ("claimName",),
    "nfs": ("server", "path"),
    "csi": ("driver",),
    "ephemeral": ("volumeClaimTemplate",),
}
_HOST_PATH_TYPES = (
    *("Directory", "DirectoryOrCreate", "File", "FileOrCreate"),
    *("Socket", "CharDevice", "BlockDevice"),
)
_FIELD_PATH = r"metadata\.(name|namespace|uid|(labels|annotations)(\['.+'\])?)"
_MAX_MODE = 0o777
_TOKEN_SECONDS = (600, 1 << 32)


def validate(volume: Node) -> FieldErrors:
    sources = [item for item in volume.each() if item.key != "name"]
    if len(sources) > 1:
        yield volume, f"may have only one source, and has {', '.join(it.key for it in sources)}"
    for source in sources:
        yield from names.required(*map(source.at, _NEEDED.get(source.key, ())))
        if source.key in ("secret", "configMap", "downwardAPI", "projected"):
            yield from _mode(source.at("defaultMode"))
            yield from _files(source)
    yield from names.one_of(volume.at("hostPath", "type"), _HOST_PATH_TYPES)
    if ".." in volume.text("hostPath", "path").split("/"):
        yield volume.at("hostPath", "path"), "must not contain '..'"
    yield from names.amount(volume.at("emptyDir", "sizeLimit"))
    yield from _projections(volume.each("projected", "sources"))


def _projections(projections: list[Node]) -> FieldErrors:
    paths = []
    for projection in projections:
        if len(projection.each()) > 1:
            yield projection, "may have only one source"
        for source in projection.each():
            yield from _files(source)
            paths += [item.at("path") for item in source.each("items")]
            if source.key in ("secret", "configMap"):
                yield from names.required(source.at("name"))
            elif source.key == "serviceAccountToken":
                yield from _relative_path(source.at("path"), optional=False)
                yield from names.between(source.at("expirationSeconds"), *_TOKEN_SECONDS)
    yield from names.distinct(paths)


def _files(source: Node) -> FieldErrors:
    for item in source.each("items"):
        yield from _relative_path(item.at("path"), optional=False)
        yield from _mode(item.at("mode"))
        yield from pod_field(item)
        field = item.at("fieldRef", "fieldPath")
        if source.key != "downwardAPI":
            yield from names.required(item.at("key"))
        elif (item.get("fieldRef") is None) == (item.get("resourceFieldRef") is None):
            yield item, "needs exactly one of fieldRef and resourceFieldRef"
        elif item.get("fieldRef") is not None and not re.fullmatch(_FIELD_PATH, field.text()):
            yield field, f"is {field.text()!r}, which a pod cannot read into a file"


def _mode(mode: Node) -> FieldErrors:
    if isinstance(mode.value, int) and not 0 <= mode.value <= _MAX_MODE:
        yield mode, "must be from 0 to 511; an octal mode needs its leading zero, as in 0644"


def _relative_path(path: Node, *, optional: bool = True) -> FieldErrors:
    if not optional:
        yield from names.required(path)
    if path.text().startswith("/") or ".." in path.text().split("/"):
        yield path, "must be a relative path without '..'"


def mounts(container: Node, volumes: Collection[str]) -> FieldErrors:
    items = container.each("volumeMounts")
    yield from names.distinct(mount.at("mountPath") for mount in items)
    for mount in items:
        if mount.text("name") not in volumes:
            yield mount.at("name"), f"is {mount.text('name')!r}, but the pod has no such volume"
        yield from names.required(mount.at("mountPath"))
        yield from _relative_path(mount.at("subPath"))
        yield from _relative_path(mount.at("subPathExpr"))
        if mount.get("subPath") and mount.get("subPathExpr"):
            yield mount, "cannot have both subPath and subPathExpr"
        propagation = mount.at("mountPropagation")
        yield from names.one_of_or_absent(propagation, ("None", "HostToContainer", "Bidirectional"))
        is_privileged = container.get("securityContext", "privileged")
        if propagation.value == "Bidirectional" and not is_privileged:
            yield propagation, "can be Bidirectional only in a privileged container"
