import subprocess
import sys

LATE = """
import sys, threading
from distrib import trading
def train():
    threading.main_thread().join()
    print(trading.train(trading.synth(sys.argv[1] + ".csv", 1000), fee_bps=1, steps=64, actors=0, out=sys.argv[1]))
threading.Thread(target=train).start()
"""


def test_a_thread_reads_books_and_saves_a_replay_after_the_main_one_has_ended(tmp_path):
    result = subprocess.run([sys.executable, "-c", LATE, tmp_path / "run"], capture_output=True, text=True, timeout=200)
    assert result.stdout.strip() == str(tmp_path / "run"), result.stderr
    assert list(tmp_path.glob("run/checkpoints/*/replay-*"))
