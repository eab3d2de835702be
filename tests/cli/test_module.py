"""`python -m rowfold` is the command."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.cli.command_line import run_command


@pytest.mark.parametrize(
    ("arguments", "status"),
    [("topk x.npy -k 2", 0), ("--help", 0), ("topk none.npy -k 2", 1), ("", 2)],
)
def test_it_prints_and_exits_as_the_command_does(run, arguments, status):
    np.save("x.npy", [5.0, 1, 7])
    assert run_command(sys.executable, f"-m rowfold {arguments}", status) == run(arguments, status)


def test_an_interrupt_ends_it_at_once():
    words = [sys.executable, "-m", "rowfold", "topk", "-", "-k", "1"]
    # A shell's background job ignores interrupts, and its children would too.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    signal.signal(signal.SIGINT, inherited)
    with process:
        np.lib.format.write_array_header_1_0(
            process.stdin, {"descr": "<f4", "fortran_order": False, "shape": (2**24,)}
        )
        process.stdin.write(bytes(2**20))  # This returns only once the command is reading.
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
        assert not process.stderr.read()
