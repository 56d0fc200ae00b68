"""The old names, until their callers have moved."""

from olmkit.api.crd import converts as converts
from olmkit.api.crd import prunes as prunes
from olmkit.api.crd import schema_of as schema_of
from olmkit.api.crd import served_kinds as served_kinds
from olmkit.api.crd import storage_version as storage_version
from olmkit.api.crd import versions as versions
from olmkit.api.crd.compatibility import Objection as Objection
from olmkit.api.crd.compatibility import dropped_versions as dropped_versions
from olmkit.api.crd.compatibility import immutable_changes as immutable_changes
from olmkit.api.crd.compatibility import is_same_api as is_same_api
from olmkit.api.crd.compatibility import kinds_to_check as kinds_to_check
from olmkit.api.crd.compatibility import kinds_to_read as kinds_to_read
from olmkit.api.crd.compatibility import narrowings as narrowings
from olmkit.api.crd.compatibility import objections as objections
from olmkit.api.crd.compatibility import pruned_fields as pruned_fields
from olmkit.api.crd.compatibility import schema_changes as schema_changes
from olmkit.objects import Kind


def version_of(kind: Kind) -> str:
    return kind.version
