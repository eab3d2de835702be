"""The benchmark's chart."""

from xml.etree import ElementTree

import pytest

from bench import chart
from bench.published import Figure, Published, Run


def test_each_row_with_a_peer_is_a_dot_on_its_side_of_even():
    figures = [
        Figure("<a>/wins", "run", "", 10, peers={"near": 40, "far": 90}),
        Figure("<a>/loses", "run", "", 10, peers={"far": 90}, outside={"near": 5}),
        Figure("<a>/even", "run", "", 10, peers={"near": 10}),
        Figure("b/alone", "run", "", 10),
    ]
    published = Published({"run": Run("cpu", "", "", "")}, figures)
    drawn = ElementTree.fromstring("".join(chart.svg(published)))
    wins, loses, even = (dot.attrib for dot in drawn.iter("{http://www.w3.org/2000/svg}circle"))
    assert (wins["fill"], loses["fill"]) == (chart.WIN, chart.LOSS)
    right, left = (float(dot["cx"]) - float(even["cx"]) for dot in (wins, loses))
    assert right > 0
    assert right == pytest.approx(-2 * left, abs=0.3)  # places are rounded to a tenth
    assert "1.3x over 3" in "".join(drawn.itertext())
