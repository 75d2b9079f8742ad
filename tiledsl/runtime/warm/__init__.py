"""Repeats a call that has been made before, in under a microsecond.

The arguments are described by a key. An equal key has passed every test once already, so all that
is left is to put the new addresses and scalars into the recorded launches.
"""

from tiledsl.runtime.warm.protocol import MISS
from tiledsl.runtime.warm.replays import Replays, load_native

__all__ = ["MISS", "Replays", "load_native"]
