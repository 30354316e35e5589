import pytest


@pytest.fixture
def in_a_scratch_folder(tmp_path, monkeypatch):
    """For the bundles that `check` writes."""
    monkeypatch.chdir(tmp_path)
