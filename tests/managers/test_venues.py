import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.data.simulator.conversation import hand_written, played
from rewardlab.data.simulator.transcripts import as_text
from rewardlab.managers.venues import load_domain
from tests.helpers import SHARED, needs_data

TABLE = """Name;Stars;Area;Phone
Alba;3;North;007
Bruno;4;north ;
Casa;;South;12
Dune;4;south;13
Elm;3;?;14
"""


def test_a_table_with_missing_cells_works(tmp_path):
    (tmp_path / "hotels.csv").write_text(TABLE, encoding="utf-8-sig")
    domain = load_domain(tmp_path / "hotels.csv")
    assert (domain.values, domain.details) == ({"stars": ["3", "4"], "area": ["north", "south"]}, ("phone",))
    assert domain.venues[0]["phone"] == "007"
    assert "Venues without a phone (1): Bruno" in domain.notes
    talks = list(played(hand_written, domain, 1, 100, "user"))
    assert all(talk.success for talk in talks)
    assert any("their phone is not listed" in as_text(talk) for talk in talks)


@pytest.mark.parametrize(
    ("columns", "slots", "message"),
    [
        ({"phone": list("123"), "type": list("aaa"), "owner": list("xyz")}, (), "no slot to search by"),
        ({"area": list("nns")}, ["aera"], "Did you mean 'area'"),
    ],
)
def test_a_table_without_a_usable_slot_is_refused(columns, slots, message):
    with pytest.raises(rl.InputError, match=message):
        load_domain(pd.DataFrame({"name": list("abc"), **columns}), slots=slots)


@needs_data
def test_camrest():
    domain = load_domain(SHARED / "camrest")
    assert (len(domain.venues), domain.slots) == (110, ("food", "area", "price"))
    assert [sum(slot not in venue for venue in domain.venues) for slot in ("phone", "food")] == [3, 1]


def test_a_mistyped_folder_is_said_not_to_exist(tmp_path):
    with pytest.raises(rl.InputError, match="camrst does not exist"):
        load_domain(tmp_path / "camrst")
