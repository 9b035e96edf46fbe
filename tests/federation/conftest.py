import pytest

from tests.federation.tiers import HOMES
from tests.helpers import rows_of, write_manifest


@pytest.fixture(scope="module")
def pinned(plants, tmp_path_factory):
    rows = [{**row, "anchor": HOMES[row["site"]]} for row in rows_of(plants.history)]
    return write_manifest(tmp_path_factory.mktemp("pinned") / "m.csv", rows)
