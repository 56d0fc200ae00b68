"""`catalog validate` refuses what `opm validate` or `opm serve` refuses, and little else."""

import codecs
import json
import os
import random
import socket
import subprocess

import pytest

from olmkit import yamlio
from olmkit.catalog.edit.bundles import promote, remove
from olmkit.catalog.edit.deprecations import deprecate
from olmkit.catalog.load.sources import inspect_catalog, open_catalog
from olmkit.catalog.render.blobs import metadata_of, object_properties
from olmkit.catalog.validate.report import report_on
from tests.builders import catalog_blobs, crd, csv, spoil
from tests.catalog.support import blobs_of, write_json
from tests.support import needs_program, olmkit

ROUNDS = int(os.environ.get("OLMKIT_TEST_MUTATIONS", 30))
DOCUMENTS = [yamlio.dump(blob) for blob in catalog_blobs()]
OBJECTS = [json.dumps(blob) + "\n" for blob in catalog_blobs()]
YAML, JSON = "---\n".join(DOCUMENTS), "".join(OBJECTS)
SAVED = {
    "plain": (YAML, None),
    "CRLF": (YAML.replace("\n", "\r\n"), None),
    "YAML with a mark": (f"\ufeff---\n{YAML}", None),
    "separators around": (f"---\n{YAML}---\n", None),
    "a doubled separator": ("---\n--- # next\n".join(DOCUMENTS), None),
    "a comment in a document": (f"---\n# Licence\n{YAML}", None),
    "JSON with separators": ("---\n".join(OBJECTS), None),
    "a comment on top": (f"# Licence\n---\n{YAML}", "is empty"),
    "a blank line on top": (f"\n---\n{YAML}", "is empty"),
    "a comment after JSON": (f"{OBJECTS[0]}# a\n---\n" + "---\n".join(OBJECTS[1:]), "is empty"),
    "a directive": (f"%YAML 1.1\n---\n{YAML}", "is empty"),
    "a commented object": (f"{YAML}---\n# schema: olm.bundle\n", "is empty"),
    "a last blank document": (f"{YAML}---\n\n", "is empty"),
    "a null document": (f"{YAML}---\nnull\n", "is empty"),
    "null among JSON": (f"{JSON}null\n", "null is not"),
    "JSON after a separator": ("".join(f"--- {text}" for text in OBJECTS), "nothing but a comment"),
    "CR": (YAML.replace("\n", "\r"), "only 1 of the 3 objects"),
    "JSON with a mark": (f"\ufeff{JSON}", "only 1 of the 3 objects"),
    "JSON in UTF-16": (JSON.encode("utf-16"), "UTF-16"),
    "YAML in UTF-16": (YAML.encode("utf-16"), "UTF-16"),
    "a null package": (f"{YAML}---\nschema: notes\npackage:\n", "package has no value"),
    "keys in two cases": (f"{YAML}Image: quay.io/a/b\n", "differ only in case"),
    "a slash in a schema": (f"{YAML}---\nschema: example.com/notes\n", "`opm serve` refuses"),
}
BESIDE = {
    "an empty file": ({"a.yaml": b""}, None),
    "one JSON object with a mark": ({"a.json": codecs.BOM_UTF8 + b'{"schema": "a"}'}, None),
    "an ignored repository": ({".git/HEAD": b"ref", ".indexignore": b".git\r\n"}, None),
    "an indented pattern": ({"a": b"a", ".indexignore": b"  a"}, None),
    "a folder taken in again": ({"d/a": b"a", ".indexignore": b"*\n!d/\n!*.yaml"}, "would read"),
    "a negated class": ({"a": b"a", ".indexignore": b"[!b]"}, "would read"),
    "a blank file": ({"a.yaml": b"\n"}, "is empty"),
    "a repository": ({".git/HEAD": b"ref"}, "opm would read this"),
    "a list with a mark": ({"a": b"a", ".indexignore": codecs.BOM_UTF8 + b"a"}, "excludes a"),
    "a list in UTF-16": ({"a": b"a", ".indexignore": "a".encode("utf-16")}, "excludes a"),
}
FOLDERS = {name: ({"catalog.yaml": text}, cause) for name, (text, cause) in SAVED.items()}
FOLDERS |= {name: ({"catalog.yaml": YAML} | more, cause) for name, (more, cause) in BESIDE.items()}


def save(tmp_path, contents):
    for name, content in contents.items():
        path = tmp_path / "catalog" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / "catalog"


def refusals(folder):
    """The errors, less those of bundles that opm serves and OLM cannot install."""
    findings = report_on(*inspect_catalog(str(folder))).findings
    return [it.message for it in findings if it.severity == "error" and it.id != "property-invalid"]


def opm_refusal(folder):
    serve = ["serve", "--cache-only", f"--cache-dir={folder}.cache", "--pprof-addr="]
    serve += ["--cache-enforce-integrity=false", f"--termination-log={folder}.log"]
    for arguments in (["validate"], serve):
        done = subprocess.run(["opm", *arguments, folder], capture_output=True)
        if done.returncode:
            return done.stderr[-300:]
    return None


@pytest.mark.parametrize("name", FOLDERS)
def test_a_form_that_opm_cannot_read_is_an_error_and_still_opens(tmp_path, name):
    contents, cause = FOLDERS[name]
    folder = save(tmp_path, contents)
    assert [cause in message for message in refusals(folder)] == ([True] if cause else [])
    assert list(open_catalog(str(folder)).packages["widget"].bundles) == ["widget.v1.0.0"]


def test_an_empty_document_has_its_line(tmp_path):
    path = save(tmp_path, {"a.yaml": f"{YAML}---\n# gone\n---\nschema: notes\n"}) / "a.yaml"
    [finding] = report_on(*inspect_catalog(str(path))).findings
    assert path.read_text().splitlines()[finding.line - 1] == "# gone"


@pytest.mark.parametrize("package", ["a", "b", "c"])
def test_removing_objects_leaves_their_comments_in_no_empty_document(tmp_path, package):
    blobs = [blob for name in "abc" for blob in catalog_blobs(name)]
    text = "".join(f"---\n# top\n\n{yamlio.dump(blob)}\n# end\n" for blob in blobs)
    folder = save(tmp_path, {"catalog.yaml": text})
    remove(folder, [package])
    assert refusals(folder) == []


@needs_program("opm")
@pytest.mark.parametrize("contents", [{"all.yaml": YAML}, {"widget/catalog.json": JSON}])
def test_opm_accepts_promotions_and_deprecations(tmp_path, contents):
    folder = save(tmp_path, contents)
    promote(folder, ["1.0.0"], channels=["lts"])
    deprecate(folder, ["widget", "1.0.0"], message="Old.")
    deprecate(folder, ["widget"], channels=["lts"], message="Old.")
    assert not opm_refusal(folder)


@needs_program("opm")
@pytest.mark.parametrize("name", FOLDERS)
def test_opm_agrees_on_each_form(tmp_path, name):
    contents, cause = FOLDERS[name]
    assert bool(opm_refusal(save(tmp_path, contents))) == bool(cause)


def rich_blobs():
    blobs = blobs_of("1.0.0 1.1.0<1.0.0!0.9.0")
    api = {"group": "example.com", "version": "v1", "kind": "Widget"}
    values = {
        "olm.gvk": api,
        "olm.gvk.required": api,
        "olm.package.required": {"packageName": "base", "versionRange": ">1.0.0"},
        "olm.constraint": {"all": {"constraints": [{"gvk": api}, {"cel": {"rule": "true"}}]}},
        "olm.channel": {"channelName": "stable", "priority": 1},
    }
    described = csv(owns=[crd()], links=[{"url": "u"}], nativeAPIs=[api], provider={"name": "a"})
    blobs[0]["icon"] = {"base64data": "AA==", "mediatype": "image/png"}
    blobs[1]["entries"][1]["skipRange"] = "<1.1.0"
    blobs[1]["properties"] = [{"type": "note", "value": 1}]
    blobs[2]["properties"] += [{"type": type_, "value": value} for type_, value in values.items()]
    blobs[2]["relatedImages"] = [{"name": "a", "image": "quay.io/a/b"}]
    blobs[3]["properties"] += [metadata_of(described), *object_properties([b"kind: Service"])]
    entry = {"reference": {"schema": "olm.bundle", "name": "widget.v1.0.0"}, "message": "Old."}
    blobs.append({"schema": "olm.deprecations", "package": "widget", "entries": [entry]})
    blobs.append({"schema": "example.com.notes", "package": "widget", "name": "a"})
    return json.loads(json.dumps(blobs))


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutate(blobs, chance):
    parent, key = chance.choice(list(places(blobs)))
    value, way = parent[key], chance.randrange(5)
    if way == 0:
        del parent[key]
    elif way == 1 and isinstance(parent, list):
        parent.append(value)
    elif way == 1:
        parent[chance.choice([key.upper(), key[:-1]])] = parent.pop(key)
    elif way < 4 and isinstance(value, str):
        at = chance.randrange(len(value) + 1)
        parent[key] = value[:at] + chance.choice(["", *"A0 .-_/:@+="]) + value[at + way - 2 :]
    else:
        spoil(blobs, chance)


@needs_program("opm")
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_mutated_content_gets_opms_verdict(tmp_path, seed):
    blobs = rich_blobs()
    mutate(blobs, random.Random(seed))
    folder = write_json(tmp_path / "catalog" / "catalog.json", blobs).parent
    ours, theirs = refusals(folder), opm_refusal(folder)
    assert bool(ours) == bool(theirs), (ours, theirs)


@needs_program("opm")
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_mutated_layout_gets_opms_verdict(tmp_path, seed):
    chance = random.Random(seed)
    fillers = ["", "", "", "\n", "# a\n", "---\n", "--- # a\n", "---  \n", "  \n", "...\n---\n"]
    first, *rest = chance.choice([DOCUMENTS, DOCUMENTS, OBJECTS])
    text = chance.choice(["", "", "\ufeff"]) + chance.choice(fillers[:-1]) + first
    text += "".join(f"{chance.choice(fillers)}---\n{chance.choice(fillers)}{it}" for it in rest)
    text += "".join(chance.choices(fillers, k=2))
    text = text.replace("\n", chance.choice(["\n", "\r\n"])).rstrip(chance.choice(["", "\r\n"]))
    folder = save(tmp_path, {"catalog.yaml": text})
    ours, theirs = refusals(folder), opm_refusal(folder)
    assert bool(ours) == bool(theirs), (text, ours, theirs)


def test_push_refuses_what_the_images_opm_would_not_serve(tmp_path):
    folder = save(tmp_path, FOLDERS["a slash in a schema"][0])
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        image = f"127.0.0.1:{unused.getsockname()[1]}/catalog"
        done = olmkit("catalog", "push", folder, image, "--base", "scratch", expect=1)
    assert "`opm serve` refuses the schema" in done.stderr
