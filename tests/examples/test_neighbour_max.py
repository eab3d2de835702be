"""The C example of aggregation."""

import subprocess


def test_the_example_prints_each_nodes_best_neighbours(build):
    heading, *nodes = subprocess.check_output(build / "example_neighbour_max").splitlines()
    assert heading.startswith(b"neighbour max on ")
    assert nodes == [
        b"node 0:  7 from 2  -0.5 from 1",
        b"node 1:  7 from 3  -8 from 0",
        b"node 2:  0  0",
        b"node 3:  -2 from 1  -0.5 from 1",
    ]
