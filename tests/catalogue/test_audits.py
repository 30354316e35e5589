import pytest

from conformance.declaration.discovery import catalogue


@pytest.mark.parametrize("name", catalogue())
def test_the_standard_level_misses_no_fault(cli, name):
    cli("audit", name).expect(0, "0 findings")
