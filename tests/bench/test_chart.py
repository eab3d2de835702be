"""The benchmark's chart."""

from xml.etree import ElementTree

import pytest

from bench import chart
from bench.results import Cell, Results, Row


def test_each_row_with_a_peer_is_a_dot_on_its_side_of_even():
    def row(name, *peers):
        return Row(name, "cpu", "", Cell("rows", 10), [Cell("peer", time) for time in peers])

    rows = [row("a/wins", 40, 90), row("a/loses", 5), row("a/even", 10), row("b/alone")]
    drawn = ElementTree.fromstring("".join(chart.svg(Results({"cpu": {"name": "<x>"}}, [], rows))))
    wins, loses, even = (dot.attrib for dot in drawn.iter("{http://www.w3.org/2000/svg}circle"))
    assert (wins["fill"], loses["fill"]) == (chart.WIN, chart.LOSS)
    right, left = (float(dot["cx"]) - float(even["cx"]) for dot in (wins, loses))
    assert right > 0
    assert right == pytest.approx(-2 * left, abs=0.3)  # places are rounded to a tenth
    assert "1.3x over 3" in "".join(drawn.itertext())
