"""The part of the CRI (runtime.v1) that olmkit uses, built at import, so that no protoc is needed.

A server is an object with a coroutine for each method, such as `image_status(request)`. It returns
the fields of the reply as a dict, or raises `GRPCError`.
"""

import logging
import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server, Stream

from olmkit.errors import OlmkitError

Message: TypeAlias = Any

_log = logging.getLogger(__name__)

# Fields are `name` for a string, else `name:type`, and * repeats one. They are numbered in order,
# and `7=name` skips ahead. An enum is an int32, and a map goes from strings to strings.
_MESSAGES = {
    "Int64Value": "value:int64",
    "UInt64Value": "value:uint64",
    "StateValue": "state:int32",
    # Images
    "ImageSpec": "image annotations:map 18=user_specified_image runtime_handler",
    "Image": "id *repo_tags *repo_digests size:uint64 uid:Int64Value username spec:ImageSpec",
    "ImageFilter": "image:ImageSpec",
    "AuthConfig": "username password auth server_address identity_token registry_token",
    "FilesystemIdentifier": "mountpoint",
    "FilesystemUsage": """timestamp:int64 fs_id:FilesystemIdentifier used_bytes:UInt64Value
        inodes_used:UInt64Value""",
    # Pods
    "PodSandboxMetadata": "name uid namespace attempt:uint32",
    "DNSConfig": "*servers *searches *options",
    "NamespaceOption": "network:int32 pid:int32 ipc:int32 target_id",
    "LinuxSandboxSecurityContext": "namespace_options:NamespaceOption",
    "LinuxPodSandboxConfig": "2=security_context:LinuxSandboxSecurityContext sysctls:map",
    "PodSandboxConfig": """metadata:PodSandboxMetadata hostname log_directory dns_config:DNSConfig
        6=labels:map annotations:map linux:LinuxPodSandboxConfig""",
    "PodSandbox": """id metadata:PodSandboxMetadata state:int32 created_at:int64 labels:map
        annotations:map""",
    "PodSandboxFilter": "id state:StateValue label_selector:map",
    "PodSandboxNetworkStatus": "ip",
    "Namespace": "2=options:NamespaceOption",
    "LinuxPodSandboxStatus": "namespaces:Namespace",
    "PodSandboxStatus": """id metadata:PodSandboxMetadata state:int32 created_at:int64
        network:PodSandboxNetworkStatus linux:LinuxPodSandboxStatus labels:map annotations:map""",
    # Containers
    "ContainerMetadata": "name attempt:uint32",
    "KeyValue": "key value:bytes",
    "Mount": "container_path host_path readonly:bool 9=image:ImageSpec image_sub_path",
    "Capability": "*add_capabilities *drop_capabilities",
    "SecurityProfile": "profile_type:int32",
    "LinuxContainerSecurityContext": """capabilities:Capability privileged:bool
        namespace_options:NamespaceOption 5=run_as_user:Int64Value run_as_username
        readonly_rootfs:bool *supplemental_groups:int64 11=no_new_privs:bool
        run_as_group:Int64Value *masked_paths *readonly_paths seccomp:SecurityProfile
        17=supplemental_groups_policy:int32""",
    "LinuxContainerResources": """cpu_period:int64 cpu_quota:int64 cpu_shares:int64
        memory_limit_in_bytes:int64""",
    "LinuxContainerConfig": """resources:LinuxContainerResources
        security_context:LinuxContainerSecurityContext""",
    "ContainerConfig": """metadata:ContainerMetadata image:ImageSpec *command *args working_dir
        *envs:KeyValue *mounts:Mount 9=labels:map annotations:map log_path stdin:bool
        stdin_once:bool tty:bool linux:LinuxContainerConfig""",
    "Container": """id pod_sandbox_id metadata:ContainerMetadata image:ImageSpec image_ref
        state:int32 created_at:int64 labels:map annotations:map image_id""",
    "ContainerFilter": "id state:StateValue pod_sandbox_id label_selector:map",
    "ContainerResources": "linux:LinuxContainerResources",
    "ContainerStatus": """id metadata:ContainerMetadata state:int32 created_at:int64
        started_at:int64 finished_at:int64 exit_code:int32 image:ImageSpec image_ref reason message
        labels:map annotations:map *mounts:Mount log_path resources:ContainerResources image_id""",
    # Statistics
    "ContainerStatsFilter": "id pod_sandbox_id label_selector:map",
    "ContainerAttributes": "id metadata:ContainerMetadata labels:map annotations:map",
    "CpuUsage": "timestamp:int64 usage_core_nano_seconds:UInt64Value",
    "MemoryUsage": "timestamp:int64 working_set_bytes:UInt64Value",
    "ContainerStats": "attributes:ContainerAttributes cpu:CpuUsage memory:MemoryUsage",
    # The runtime
    "RuntimeCondition": "type status:bool",
    "RuntimeStatus": "*conditions:RuntimeCondition",
    "RuntimeFeatures": "supplemental_groups_policy:bool",
    "LinuxRuntimeConfiguration": "cgroup_driver:int32",
}
# The fields of each method's request, and of its response.
_SERVICES = {
    "ImageService": {
        "ListImages": ("filter:ImageFilter", "*images:Image"),
        "ImageStatus": ("image:ImageSpec", "image:Image"),
        "PullImage": (
            "image:ImageSpec auth:AuthConfig sandbox_config:PodSandboxConfig",
            "image_ref",
        ),
        "RemoveImage": ("image:ImageSpec", ""),
        "ImageFsInfo": (
            "",
            "*image_filesystems:FilesystemUsage *container_filesystems:FilesystemUsage",
        ),
    },
    "RuntimeService": {
        "Version": ("", "version runtime_name runtime_version runtime_api_version"),
        "Status": ("", "status:RuntimeStatus 4=features:RuntimeFeatures"),
        "RuntimeConfig": ("", "linux:LinuxRuntimeConfiguration"),
        "UpdateRuntimeConfig": ("", ""),
        "RunPodSandbox": ("config:PodSandboxConfig runtime_handler", "pod_sandbox_id"),
        "StopPodSandbox": ("pod_sandbox_id", ""),
        "RemovePodSandbox": ("pod_sandbox_id", ""),
        "PodSandboxStatus": (
            "pod_sandbox_id",
            "status:PodSandboxStatus 3=*containers_statuses:ContainerStatus timestamp:int64",
        ),
        "ListPodSandbox": ("filter:PodSandboxFilter", "*items:PodSandbox"),
        "CreateContainer": ("pod_sandbox_id config:ContainerConfig", "container_id"),
        "StartContainer": ("container_id", ""),
        "StopContainer": ("container_id timeout:int64", ""),
        "RemoveContainer": ("container_id", ""),
        "ContainerStatus": ("container_id", "status:ContainerStatus"),
        "ListContainers": ("filter:ContainerFilter", "*containers:Container"),
        "ReopenContainerLog": ("container_id", ""),
        "ContainerStats": ("container_id", "stats:ContainerStats"),
        "ListContainerStats": ("filter:ContainerStatsFilter", "*stats:ContainerStats"),
        "ExecSync": (
            "container_id *cmd timeout:int64",
            "stdout:bytes stderr:bytes exit_code:int32",
        ),
        "Exec": ("container_id *cmd tty:bool stdin:bool stdout:bool stderr:bool", "url"),
        "Attach": ("container_id stdin:bool tty:bool stdout:bool stderr:bool", "url"),
        "PortForward": ("pod_sandbox_id *port:int32", "url"),
    },
}
_FIELD = re.compile(r"(?:(\d+)=)?(\*)?(\w+)(?::(\w+))?")


def _describe(message: descriptor_pb2.DescriptorProto, fields: str) -> None:
    number = 0
    for skip_to, repeated, name, kind in _FIELD.findall(fields):
        number = int(skip_to or number + 1)
        field = message.field.add(name=name, number=number)
        if kind == "map":
            entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            _describe(entry, "key value")
            repeated, kind = "*", entry.name
        field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
        if kind[:1].isupper():
            field.type, field.type_name = field.TYPE_MESSAGE, kind
        else:
            field.type = getattr(field, f"TYPE_{kind or 'string'}".upper())


def _build() -> dict[str, Any]:
    messages = dict(_MESSAGES)
    for methods in _SERVICES.values():
        for method, (request, response) in methods.items():
            messages |= {f"{method}Request": request, f"{method}Response": response}
    file = descriptor_pb2.FileDescriptorProto(name="cri.proto", package="cri", syntax="proto3")
    for name, fields in messages.items():
        _describe(file.message_type.add(name=name), fields)
    built = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {
        name: message_factory.GetMessageClass(it)
        for name, it in built.message_types_by_name.items()
    }


MESSAGES = _build()
"""The class of each message, by its name in the CRI."""


async def _answer(method: Callable[[Message], Any], reply: Any, stream: Stream[Any, Any]) -> None:
    try:
        fields = await method(await stream.recv_message())
    except (OlmkitError, OSError) as error:  # the kubelet shows the text in the pod's status
        _log.info("%s failed: %s", method.__name__, error)
        raise GRPCError(Status.UNKNOWN, str(error)) from None
    await stream.send_message(reply(**(fields or {})))


class _Handlers:
    def __init__(self, service: str, server: object) -> None:
        self._service, self._server = service, server

    def __mapping__(self) -> dict[str, Handler]:
        handlers = {}
        for name in _SERVICES[self._service]:
            method = getattr(self._server, re.sub("(?<=.)(?=[A-Z])", "_", name).lower())
            request, reply = MESSAGES[f"{name}Request"], MESSAGES[f"{name}Response"]
            handlers[f"/runtime.v1.{self._service}/{name}"] = Handler(
                partial(_answer, method, reply), Cardinality.UNARY_UNARY, request, reply
            )
        return handlers


@asynccontextmanager
async def serving(listener: socket.socket, **services: object) -> AsyncIterator[None]:
    """Serve until exit, as in `serving(listener, ImageService=server)`."""
    server = Server([_Handlers(name, it) for name, it in services.items()])
    await server.start(sock=listener)
    try:
        yield
    finally:
        server.close()  # not awaited: that would wait for the kubelet to hang up
