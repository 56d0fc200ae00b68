"""`Routes` gives the resolvers' own answers, for every version at once."""

import random

import pytest

from olmkit.api.kinds import CSV, SUBSCRIPTION
from olmkit.catalog.model import Catalog
from olmkit.resolver.routes import Routes
from olmkit.resolver.v0.offline import resolve_objects
from olmkit.resolver.v1.resolve import Installed, Request, Source, resolve
from olmkit.semver import Version

VERSIONS = ["1.0.0", "1.0.0+1", "1.0.1-1", "1.0.1", "1.1.0", "1.2.0", "2.0.0", "2.1.0"]
EVERY = {f"app.v{version}": Version.parse(version) for version in VERSIONS}


def random_catalog(rng, olm="v0"):
    """Some of `EVERY` in two channels. Most have a sound chain, with other edges at random."""
    blobs = [{"schema": "olm.package", "name": "app", "defaultChannel": "stable"}]
    listed = set()
    for channel in ("fast", "stable"):
        names = [name for name in EVERY if rng.random() < 0.6] or ["app.v1.1.0"]
        if rng.random() < 0.15:
            rng.shuffle(names)
        entries = []
        for before, name in zip([rng.choice(["", "app.v1.0.0"]), *names], names, strict=False):
            entry = {"name": name}
            if before and before != name and rng.random() < 0.97:
                entry |= {"replaces": before} if rng.random() < 0.85 else {"skips": [before]}
            if (older := list(EVERY)[: list(EVERY).index(name)]) and rng.random() < 0.2:
                entry["skips"] = [*entry.get("skips", ()), rng.choice(older)]
            if rng.random() < 0.3:
                high = rng.choice([EVERY[name]] * 4 + [rng.choice(VERSIONS)])
                entry["skipRange"] = f">={rng.choice(VERSIONS[:5])} {rng.choice(['<', '<='])}{high}"
            entries.append(entry)
        blobs.append({"schema": "olm.channel", "package": "app", "name": channel})
        blobs[-1]["entries"] = entries
        listed.update(names)
    refused = {"v0": "olm.deprecated", "v1": "olm.package.required"}[olm]
    for name in sorted(listed):
        identity = {"packageName": "app", "version": str(EVERY[name])}
        properties = [{"type": "olm.package", "value": identity}]
        if rng.random() < 0.05:
            value = {"packageName": "other", "versionRange": ">=1.0.0"}
            properties.append({"type": refused, "value": value})
        image = f"example.com/app:{name.replace('+', '-')}"
        blobs.append({"schema": "olm.bundle", "package": "app", "name": name, "image": image})
        blobs[-1]["properties"] = properties
    if rng.random() < 0.3:
        reference = {"schema": "olm.bundle", "name": rng.choice(sorted(listed))}
        entries = [{"reference": reference, "message": "Use another."}]
        blobs.append({"schema": "olm.deprecations", "package": "app", "entries": entries})
    return Catalog.of(blobs)


def resolver_step(catalog, channels, olm, name=None):
    """What the resolver installs next, for an operator at `name` or for a new one."""
    if olm == "v1":
        installed = name and Installed(name, EVERY[name])
        answer = resolve(Request("app", channels), [Source("main", catalog)], installed)
    else:
        spec = {"name": "app", "source": "main", "channel": "".join(channels)}
        objects = [SUBSCRIPTION.new("app", spec=spec, status={"installedCSV": name or ""})]
        objects += [CSV.new(name, spec={"version": str(EVERY[name])})] if name else []
        answer = resolve_objects({"main": catalog}, objects)
    return answer.install[0] if answer.install else None


@pytest.mark.parametrize("olm", ["v0", "v1"])
def test_each_step_is_the_one_that_the_resolver_takes(olm):
    rng, moves = random.Random(17), 0
    for _ in range(100):
        catalog = random_catalog(rng, olm)
        for channels in (["stable"], []):
            routes = Routes(catalog.packages["app"], channels, olm, EVERY)
            expected = {name: resolver_step(catalog, channels, olm, name) for name in EVERY}
            assert {name: routes.steps.get(name) for name in EVERY} == expected, catalog.blobs
            assert resolver_step(catalog, channels, olm) in (routes.head, None)
            moves += len(routes.steps)
            for name in EVERY:
                last = [name, *routes.path(name)][-1]
                assert routes.end(name) == (None if last in routes.steps else last)
    assert moves > 500
