import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from fedfault.codec import Array, Payload, Sums
from fedfault.spreadsheet import plain_cell, to_csv
from fedfault.storage import atomic_file


class Inner(Sums):
    values: Array
    count: int = 1


class Outer(Payload):
    text: str
    number: float
    named: dict[str, Array]
    inner: Inner | None


arrays = hnp.arrays(
    st.sampled_from([np.float64, np.float32, np.int64, np.int8]),
    hnp.array_shapes(min_dims=0, min_side=0, max_side=4),
)


@given(
    st.text(), st.floats(allow_nan=False), st.dictionaries(st.text(), arrays, max_size=3), arrays
)
def test_a_payload_reads_back_equal(text, number, named, values):
    sent = Outer(text=text, number=number, named=named, inner=Inner(values=values.T))
    got = Outer.from_bytes(sent.to_bytes())
    assert (got.text, got.number, list(got.named)) == (text, number, list(named))
    for before, after in [
        *zip(named.values(), got.named.values(), strict=True),
        (values.T, got.inner.values),
    ]:
        np.testing.assert_array_equal(after, before, strict=True)


@given(st.data())
def test_a_cut_payload_is_refused(data):
    whole = Inner(values=np.arange(5.0)).to_bytes()
    with pytest.raises(ValueError):
        Inner.from_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])


def test_a_payload_of_another_type_is_refused():
    with pytest.raises(ValueError):
        Outer.from_bytes(Inner(values=np.zeros(1)).to_bytes())


def test_sums_add_and_subtract_by_field():
    a, b = Inner(values=np.array([1.0, 2.0])), Inner(values=np.array([10.0, 20.0]), count=5)
    result = Inner.total([a, b, b]) - a
    assert (result.values.tolist(), result.count) == ([20, 40], 10)


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    target = tmp_path / "model"
    target.write_text("old")
    with pytest.raises(RuntimeError), atomic_file(target) as file:
        file.write(b"half")
        raise RuntimeError
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("model", "old")]


@pytest.mark.parametrize("cell", ["=1+1", "@SUM(A1)", "+cmd", "-2+3", "'=quoted"])
def test_no_cell_is_a_formula(cell):
    written = to_csv([[cell]]).strip()
    assert written == f"'{cell}"
    assert plain_cell(written) == cell


def test_numbers_and_words_are_left_alone():
    assert to_csv([["-5", "it's", "'quoted'", -1.5]]) == "-5,it's,'quoted',-1.5\n"
