import math
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest

from shardmill.report.figures import WIDTH, draw
from shardmill.report.plots import Bars, Bins, Histogram


def drawn(plot):
    return fromstring(draw(plot).inline())


def bars_of(svg):
    return {bar.findtext("title"): bar for bar in svg.iter("rect") if len(bar)}


def centre(bar):
    return float(bar.get("x")) + float(bar.get("width")) / 2


def x_of(svg, label):
    return next(float(text.get("x")) for text in svg.iter("text") if (text.text, text.get("y")) == (label, "167"))


def test_bars_ticks_and_the_mark_share_one_scale():
    svg = drawn(Histogram("t", "x", "lines", Bins.of(np.repeat([10, 20, 30], [400, 100, 200])), mark=(25, "cut")))
    bars = bars_of(svg)
    assert list(bars) == ["10: 400", "20: 100", "30: 200"]
    assert [float(bar.get("height")) for bar in bars.values()] == [130, 32.5, 65]
    assert list(map(centre, bars.values())) == pytest.approx([x_of(svg, at) for at in ("10", "20", "30")], abs=0.2)
    assert float(svg.find("line[@stroke-dasharray]").get("x1")) == x_of(svg, "25")


def test_a_log_axis_is_labelled_with_the_values_themselves():
    svg = drawn(Histogram("t", "x", "lines", Bins.of(np.log2([1, 1000, 10**6])), is_log2=True))
    middle = list(bars_of(svg).values())[1]
    assert centre(middle) == pytest.approx(x_of(svg, "1k"), abs=float(middle.get("width")))


def test_long_labels_still_leave_two_ticks():
    svg = drawn(Histogram("t", "x", "frames", Bins.of(np.linspace(-17660.4603, -17660.4597, 900))))
    assert len(svg.findall("text[@y='167']")) >= 2


def test_a_far_mark_does_not_squeeze_the_data_and_a_lone_outlier_shows():
    svg = drawn(Histogram("t", "x", "lines", Bins(0, 0, [10**6, *[0] * 18, 1]), mark=(254, "cut")))
    assert "cut 254 →" in svg.itertext()
    outlier = bars_of(svg)["19: 1"]
    assert centre(outlier) > 0.9 * WIDTH
    assert float(outlier.get("height")) >= 2


@pytest.mark.parametrize(
    ("values", "note"),
    [
        ([7], "1 line; at 7"),
        ([-654.09] * 2, "2 lines; at −654.09"),
        ([1, 2, 2, 2, 90], "5 lines; median about 2"),
        ([1, 2, 2, 2, 10**6], "5 lines; median between 0 and 4,096"),
    ],
)
def test_the_caption_claims_no_more_than_the_bins_hold(values, note):
    assert draw(Histogram("t", "x", "lines", Bins.of(np.array(values)))).note == note


def test_labelled_bars_are_in_proportion_to_their_whole():
    svg = drawn(Bars("t", "frames", {"energy": 50, "stress": 0}, whole=200))
    assert [float(bar.get("width")) / float(svg.find("rect").get("width")) for bar in bars_of(svg).values()] == [
        pytest.approx(0.25, abs=0.001)
    ]


def test_every_element_is_drawn_and_what_is_left_out_is_counted(odd_plots):
    by_title = {plot.title: drawn(plot) for plot in odd_plots}
    assert len(bars_of(by_title["89 elements"])) == 89
    assert "and 10 more" in by_title["too many"].itertext()
    assert list(by_title["none"].itertext()) == list(by_title["no bars"].itertext()) == ["No values"]


def test_any_values_are_drawn_inside_the_frame_and_add_up():
    rng = np.random.default_rng(0)
    for _ in range(500):
        size, is_log2 = rng.choice([1, 2, 300]), rng.random() < 0.3
        values = rng.choice([0, -1, 1]) * 10.0 ** rng.integers(-9, 300) + rng.normal(
            0, 10.0 ** rng.integers(-9, 20), size
        )
        if is_log2:
            values = np.log2(abs(values))
        elif rng.random() < 0.3:
            values = values.clip(-1e15, 1e15).astype(int)
        mark = rng.choice([0, 1, 254, math.inf]), "cut"
        svg = drawn(Histogram("t", "x", "y", Bins.of(values), is_log2, mark))
        assert sum(int(bar.findtext("title").rpartition(": ")[2]) for bar in svg.iter("rect")) == size
        assert all(0 <= float(each.get("x", each.get("x1"))) <= WIDTH for each in svg)
