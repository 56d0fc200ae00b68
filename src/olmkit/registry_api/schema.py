"""The registry's protocol, built into descriptors at import, so that no protoc is needed."""

from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpclib.const import Cardinality

SERVICE = "api.Registry"

_GVK = "group version kind plural"
# Fields in the order of their numbers, as `name` for a string, else `name:Type`; * is repeated.
_MESSAGES = {
    "Deprecation": "message",
    "PackageName": "name",
    "Channel": "name csvName deprecation:Deprecation",
    "Package": "name *channels:Channel defaultChannelName deprecation:Deprecation",
    "GroupVersionKind": _GVK,
    "Dependency": "type value",
    "Property": "type value",
    "Bundle": """csvName packageName channelName csvJson *object bundlePath
        *providedApis:GroupVersionKind *requiredApis:GroupVersionKind version skipRange
        *dependencies:Dependency *properties:Property replaces *skips deprecation:Deprecation""",
    "ChannelEntry": "packageName channelName bundleName replaces",
    "ListPackageRequest": "",
    "ListBundlesRequest": "",
    "GetPackageRequest": "name",
    "GetBundleRequest": "pkgName channelName csvName",
    "GetBundleInChannelRequest": "pkgName channelName",
    "GetAllReplacementsRequest": "csvName",
    "GetReplacementRequest": "csvName pkgName channelName",
    "GetAllProvidersRequest": _GVK,
    "GetLatestProvidersRequest": _GVK,
    "GetDefaultProviderRequest": _GVK,
}
# A request and its reply; * is a stream.
_METHODS = {
    "ListPackages": ("ListPackageRequest", "*PackageName"),
    "GetPackage": ("GetPackageRequest", "Package"),
    "GetBundle": ("GetBundleRequest", "Bundle"),
    "GetBundleForChannel": ("GetBundleInChannelRequest", "Bundle"),
    "GetChannelEntriesThatReplace": ("GetAllReplacementsRequest", "*ChannelEntry"),
    "GetBundleThatReplaces": ("GetReplacementRequest", "Bundle"),
    "GetChannelEntriesThatProvide": ("GetAllProvidersRequest", "*ChannelEntry"),
    "GetLatestChannelEntriesThatProvide": ("GetLatestProvidersRequest", "*ChannelEntry"),
    "GetDefaultBundleThatProvides": ("GetDefaultProviderRequest", "Bundle"),
    "ListBundles": ("ListBundlesRequest", "*Bundle"),
}


class Method(NamedTuple):
    path: str
    cardinality: Cardinality
    request: Any
    reply: Any


def _describe() -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto(
        name="olmkit/registry.proto", package="api", syntax="proto3"
    )
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, text in enumerate(fields.split(), 1):
            name, _, type_name = text.removeprefix("*").partition(":")
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if text.startswith("*") else field.LABEL_OPTIONAL
            field.type = field.TYPE_MESSAGE if type_name else field.TYPE_STRING
            if type_name:
                field.type_name = f".api.{type_name}"
    service = file.service.add(name="Registry")
    for name, (request, reply) in _METHODS.items():
        service.method.add(
            name=name,
            input_type=f".api.{request}",
            output_type=f".api.{reply.removeprefix('*')}",
            server_streaming=reply.startswith("*"),
        )
    return file


def _build() -> dict[str, Method]:
    pool = descriptor_pool.Default()  # where reflection looks
    pool.AddSerializedFile(_describe().SerializeToString())
    return {
        method.name: Method(
            f"/{SERVICE}/{method.name}",
            Cardinality.UNARY_STREAM if method.server_streaming else Cardinality.UNARY_UNARY,
            message_factory.GetMessageClass(method.input_type),
            message_factory.GetMessageClass(method.output_type),
        )
        for method in pool.FindServiceByName(SERVICE).methods
    }


METHODS = _build()
