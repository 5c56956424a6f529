import cv2
import numpy as np
import pytest

from app.ocr.tables.boxes import Region, TextBoxes
from app.ocr.tables.canvas import RESOLUTION, Canvas
from app.ocr.tables.gutters import find_column_spans
from app.ocr.tables.marks import MarkKind, find_marks
from app.ocr.tables.outline import restore_faded_rules
from app.ocr.tables.row_alignment import find_row_edges
from app.ocr.tables.rows import Entries, find_rows
from app.ocr.tables.rules import SAMPLE_SPACING, Rule, find_rules
from app.ocr.tables.warp import Links, PageWarp

CANVAS = Canvas(0j, (10 * RESOLUTION, 20 * RESOLUTION))
TABLE_WIDTH = 20


def build_boxes(spans):
    """Return numeric text boxes for `spans`, each a (left, right, y)."""
    lefts, rights, y = np.array(spans, float).reshape(-1, 3).T
    ones = np.ones(len(y))
    return TextBoxes(lefts, y - 0.5, rights, y + 0.5, y, ones, ones, ones, ones)


def build_entries(*columns):
    """Return a numeric entry at each y of each of `columns`."""
    indices = np.array([index for index, column in enumerate(columns) for _ in column])
    y = np.concatenate(columns)
    return Entries(4 * indices + 2 + 1j * y, indices, np.ones(len(y)), np.ones(len(y), bool))


def build_rule(y, darkness=100):
    along = np.arange(0, TABLE_WIDTH, SAMPLE_SPACING)
    return Rule(along, np.full(len(along), float(y)), darkness)


def count_rows(entries, rules, bottom):
    return len(find_rows(entries, rules, Region(0, 0, TABLE_WIDTH, bottom))[0])


@pytest.fixture
def curved_grid():
    """The page positions of a 9 x 9 grid's corners in perspective on a curved page, and a warp fitted to them."""
    y, x = np.mgrid[-20:21:5, -20:21:5]
    points = 10 * (x * (1 + y / 200) + 1j * (y + x**2 / 200))

    def build_links(starts, ends):
        return Links(starts.ravel(), ends.ravel(), np.full(starts.size, 0.05))

    row_links = build_links(points[:, :-1], points[:, 1:])
    stray_link = build_links(np.array([0j]), np.array([50 + 30j]))
    warp = PageWarp(10, 0, 24 + 24j).fit(
        Links.concatenate([row_links, stray_link]), build_links(points[:-1], points[1:])
    )
    return points, warp


def test_warp_straightens_rows_despite_outlier(curved_grid):
    points, warp = curved_grid
    assert np.ptp(warp.rectify_points(points).imag, axis=1).max() < 0.2


def test_warp_straightens_columns(curved_grid):
    points, warp = curved_grid
    assert np.ptp(warp.rectify_points(points).real, axis=0).max() < 0.2


def test_warp_is_inverted(curved_grid):
    points, warp = curved_grid
    assert warp.restore_points(warp.rectify_points(points)) == pytest.approx(points, abs=0.1)


@pytest.mark.parametrize("is_dotted", [False, True])
def test_rule_is_found_and_dash_is_not(is_dotted):
    darkness = np.zeros(CANVAS.shape, np.uint8)
    darkness[3 * RESOLUTION, RESOLUTION : 15 * RESOLUTION : 1 + 2 * is_dotted] = 90
    darkness[6 * RESOLUTION, RESOLUTION : 2 * RESOLUTION] = 200
    rules, _ = find_rules(darkness, np.zeros_like(darkness), CANVAS, is_vertical=False)
    assert [(rule.position, rule.start, rule.end) for rule in rules] == [pytest.approx((3, 1, 15), abs=0.3)]


@pytest.mark.parametrize(
    ("strokes", "expected"),
    [
        ([(0, 6, 14, 6)], [MarkKind.DASH]),
        ([(0, 10, 16, 2)], [MarkKind.DASH]),
        ([(0, 0, 12, 12), (12, 0, 0, 12)], [MarkKind.CROSS]),
        ([(5, 0, 2, 12)], [MarkKind.GLYPH]),
        ([(0, 0, 8, 0), (8, 0, 2, 12)], [MarkKind.GLYPH]),
        ([(0, 0, 0, 3), (4, 0, 4, 3)], []),
    ],
    ids=["dash", "slanted dash", "cross", "one", "seven", "ditto mark"],
)
def test_mark_is_classified(strokes, expected):
    ink = np.zeros(CANVAS.shape, np.uint8)
    for left, top, right, bottom in np.array(strokes) + 30:
        cv2.line(ink, (left, top), (right, bottom), 1)
    ink = cv2.dilate(ink, np.ones((2, 2), np.uint8))
    marks = find_marks(ink > 0, np.zeros_like(ink), np.zeros(1), CANVAS, build_boxes([(15, 16, 8)]))
    assert marks.undetected_kinds.tolist() == expected


def test_spanning_phrase_does_not_join_columns():
    phrases = [span for y in range(6) for span in ((0, 4, y), (6, 9, y))]
    assert len(find_column_spans(build_boxes([*phrases, (1, 8, 7)]))) == 2


def test_column_with_one_phrase_is_kept():
    phrases = [span for y in range(20) for span in ((0, 4, y), (12, 16, y))]
    assert len(find_column_spans(build_boxes([*phrases, (6, 9, 3)]))) == 3


@pytest.mark.parametrize(("gap", "expected_count"), [(0.6, 8), (0.1, 7)], ids=["two numbers", "one number"])
def test_faded_rule_is_restored_only_in_gap(gap, expected_count):
    boundaries = [Rule.from_position(x) for x in (0, 4, 8, 12, 20, 24, 28)]
    digits = [span for y in range(0, 12, 2) for span in ((15.3 - gap / 2, 16 - gap / 2, y), (16 + gap / 2, 17, y))]
    assert len(restore_faded_rules(boundaries, build_boxes(digits))) == expected_count


def test_gap_between_row_groups_adds_no_row():
    y = [1, 3, 5, 9, 11, 13]
    assert count_rows(build_entries(y, y), [], 14) == 6


def test_empty_ruled_row_is_kept():
    y = [1, 3, 7, 9]
    assert count_rows(build_entries(y, y), [build_rule(y) for y in range(0, 11, 2)], 10) == 5


def test_double_rule_adds_no_row():
    y = [1, 3, 5, 8]
    assert count_rows(build_entries(y, y), [build_rule(y) for y in (0, 2, 4, 6, 7, 9)], 9) == 4


def test_faint_line_of_paper_adds_no_row():
    y = [1, 3, 5, 9]
    rules = [build_rule(0), *(build_rule(y, darkness=12) for y in (2, 4, 6)), build_rule(8), build_rule(10)]
    assert count_rows(build_entries(y, y), rules, 10) == 4


def test_correction_between_rows_adds_no_row():
    y = [1.5, 4.5, 7.5, 10.5]
    assert count_rows(build_entries(y, y, y, [1.5, 4.5, 6.1, 7.5, 10.5]), [], 12) == 4


def test_drifting_entries_stay_in_their_rows():
    y = np.arange(1.0, 20, 2)
    drifting_y = y + np.linspace(0, 1.3, len(y))  # The last ones are nearer to the next row.
    rows, pitch = find_rows(build_entries([*y, 21], [*y, 21], [*y, 21], drifting_y), [], Region(0, 0, TABLE_WIDTH, 22))
    row_indices, _, _ = find_row_edges(build_entries(drifting_y), rows, pitch, 14)
    assert row_indices.tolist() == list(range(len(y)))
