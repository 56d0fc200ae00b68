"""The choices that shape a rendered bundle."""

import re
from dataclasses import dataclass

from olmkit.bundle.model import Bundle
from olmkit.catalog.render.blobs import render_bundle
from olmkit.catalog.render.migrate import to_csv_metadata
from olmkit.errors import InputError
from olmkit.objects import Object

_FIELD = re.compile(r"\{\{ *\.(Package|Name|Version) *\}\}")


@dataclass(frozen=True, slots=True)
class RenderOptions:
    image_template: str = ""
    """The image of a bundle that comes from a folder, such as `quay.io/x/b:v{{.Version}}`."""
    csv_metadata: bool = False
    """Whether a bundle that has an image gets `olm.csv.metadata` in place of its manifests."""

    def __post_init__(self) -> None:
        if "{{" in _FIELD.sub("", self.image_template):
            raise InputError("an image template takes {{.Package}}, {{.Name}} and {{.Version}}")

    def render(self, bundle: Bundle) -> Object:
        values = {"Package": bundle.package, "Name": bundle.name, "Version": str(bundle.version)}
        image = bundle.image or _FIELD.sub(lambda field: values[field[1]], self.image_template)
        blob = render_bundle(bundle, image=image)
        return to_csv_metadata(blob, bundle.csv) if self.csv_metadata else blob


PLAIN = RenderOptions()
