import subprocess
import sys

import pytest

LATE = """
import sys, threading
import distrib
from distrib import trading
def train(out=sys.argv[1]):
    threading.main_thread().join()
    print({})
threading.Thread(target=train).start()
"""


def check_printed_late(expression, out, expected):
    command = [sys.executable, "-c", LATE.format(expression), out]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.stdout.strip() == expected, result.stderr


def test_a_thread_reads_books_and_saves_a_replay_after_the_main_one_has_ended(tmp_path):
    training = 'trading.train(trading.synth(out + ".csv", 1000), fee_bps=1, steps=64, actors=0, out=out)'
    check_printed_late(training, tmp_path / "run", str(tmp_path / "run"))
    assert list(tmp_path.glob("run/checkpoints/*/replay-*"))


@pytest.mark.slow
def test_a_thread_trains_seeds_on_ray_after_the_main_one_has_ended(tmp_path):
    training = 'distrib.train("CartPole-v1", steps=64, seeds=2, eval_episodes=0, quiet=True, out=out)'
    check_printed_late(f"len({training}.seeds)", tmp_path / "run", "2")
