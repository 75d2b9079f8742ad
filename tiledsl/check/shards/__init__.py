"""Proofs that a kernel splits along a dim into shards, each of which is a call of its own."""

from tiledsl.check.shards.splits import NoSplit, Split, find_splits

__all__ = ["NoSplit", "Split", "find_splits"]
