import pytest


@pytest.fixture(autouse=True)
def private_cache_and_logins(tmp_path, monkeypatch):
    monkeypatch.setenv("OLMKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "auth.json"))
