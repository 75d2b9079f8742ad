import sys
from pathlib import Path

# Last, so that the installed tiledsl is still the one under test.
sys.path.append(str(Path(__file__).parents[2]))
