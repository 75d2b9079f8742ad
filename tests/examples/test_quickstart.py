import re
import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "quickstart.py"


def test_it_checks_runs_and_times_a_kernel(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    proved, agrees, speed = capsys.readouterr().out.splitlines()
    assert proved.startswith("Proved for all sizes")
    assert agrees.startswith("It agrees with NumPy")
    assert re.fullmatch(
        r"tiledsl takes [\d.]+ ms and NumPy [\d.]+ ms: [\d.]+ times as fast\.", speed
    )
