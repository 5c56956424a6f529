from hypothesis import given
from hypothesis import strategies as st

from app.ocr.line_batches import group_by_width

line_widths = st.lists(st.integers(8, 2560), max_size=60)


@given(line_widths)
def test_each_line_is_in_one_group(widths):
    assert sorted(index for group in group_by_width(widths) for index in group) == list(range(len(widths)))


@given(line_widths)
def test_padding_to_each_groups_last_line_is_bounded(widths):
    padded_width = sum(len(group) * widths[group[-1]] for group in group_by_width(widths))
    assert sum(widths) <= padded_width <= 1.4 * sum(widths)


def test_a_long_title_does_not_widen_the_cells():
    assert sorted(map(len, group_by_width([96, 100, 104] * 100 + [2000]))) == [1, 300]
