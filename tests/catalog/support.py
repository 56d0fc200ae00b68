"""Short spellings of catalogs, and the peer that their tests compare with."""

import json
import subprocess

from olmkit import yamlio
from tests.builders import catalog_blobs


def parsed(text):
    return [document.value for document in yamlio.parse(text, file="output")]


def opm(*arguments):
    done = subprocess.run(["opm", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def edges(catalog, package="widget", channel="stable"):
    """A channel in short: `1.1.0<1.0.0!0.9.0` replaces 1.0.0 and skips 0.9.0."""
    entries = catalog.packages[package].channels[channel].entries
    texts = (
        entry.name + "<" * bool(entry.replaces) + entry.replaces + "!".join(["", *entry.skips])
        for entry in entries
    )
    return " ".join(texts).replace(f"{package}.v", "")


def entries(text):
    """The entries that `edges` would print as `text`."""
    for word in text.split():
        chain, *skips = word.split("!")
        name, _, replaces = chain.partition("<")
        entry = {"name": f"widget.v{name}"}
        entry |= {"replaces": f"widget.v{replaces}"} if replaces else {}
        yield entry | ({"skips": [f"widget.v{skip}" for skip in skips]} if skips else {})


def write_json(path, blobs, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(blob, **options) + "\n" for blob in blobs))
    return path


def blobs_of(text):
    """The package widget, whose one channel has these edges."""
    listed = list(entries(text))
    versions = dict.fromkeys(entry["name"].removeprefix("widget.v") for entry in listed)
    blobs = catalog_blobs("widget", *versions)
    blobs[1]["entries"] = listed
    return blobs
