import pytest

from tests.sandbox.webhooks import add_webhook, local_webhook  # noqa: F401 - fixtures


@pytest.fixture
def state(tmp_path, monkeypatch):
    """A state folder that only this test's sandboxes use."""
    monkeypatch.setenv("OLMKIT_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"
