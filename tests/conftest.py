import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support import Workspace  # noqa: E402

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def cli(tmp_path):
    return Workspace(tmp_path)
