import json

import pytest

from olmkit import yamlio
from olmkit.api.kinds import CATALOG_SOURCE, SUBSCRIPTION
from tests.builders import catalog_blobs
from tests.support import olmkit, olmkit_json

NEEDS_DB = {
    "type": "olm.package.required",
    "value": {"packageName": "db", "versionRange": ">0.1.0"},
}


@pytest.fixture
def folder(tmp_path):
    contents = {
        "apps": catalog_blobs("app", properties=[NEEDS_DB]),
        "low": catalog_blobs("db", "2.0.0"),
        "high": catalog_blobs("db", "1.0.0"),
    }
    for name, blobs in contents.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "catalog.yaml").write_text(yamlio.dump_all(blobs))
    return tmp_path


def test_the_short_form_subscribes_to_a_package(folder):
    answer = olmkit_json("resolve", "--catalog", "low", "--catalog", "apps", "app", cwd=folder)
    assert answer["install"] == ["app.v1.0.0", "db.v2.0.0"]
    failure = olmkit("resolve", "--catalog", "apps", "app", cwd=folder, expect=1)
    assert "requires package db at >0.1.0, which no catalog offers" in failure.stdout


def test_a_list_on_stdin_gives_priorities(folder):
    spec = {"name": "app", "source": "apps", "sourceNamespace": "olm"}
    items = [
        SUBSCRIPTION.new("app", "shop", spec=spec),
        CATALOG_SOURCE.new("z", "olm", spec={"priority": 5}),
        CATALOG_SOURCE.new("elsewhere", "other", spec={"priority": 9}),
    ]
    catalogs = ["--catalog=apps=apps", "--catalog=a=low", "--catalog=z=high"]
    text = json.dumps({"kind": "List", "items": items})
    answer = olmkit_json("resolve", *catalogs, "-f", "-", cwd=folder, input=text)
    assert answer["install"] == ["app.v1.0.0", "db.v1.0.0"]


def test_an_unquoted_channel_is_refused_with_its_line(folder):
    (folder / "sub.yml").write_text("kind: Subscription\nspec:\n  channel: 4.10\n")
    refusal = olmkit("resolve", "--catalog", "apps", "-f", "sub.yml", cwd=folder, expect=2)
    assert 'sub.yml:3: spec.channel must be a string; write it in quotes: "4.10"' in refusal.stderr
