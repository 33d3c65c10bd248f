"""Defaults and choices that the command line shows in its help, which must not wait for JAX."""

from typing import Literal

DEFAULT_METHOD = "auto"
MERGE_GAP = 20

Batching = Literal["auto", "loop", "vmap", "shard"]
Protocol = Literal["all-rows", "test-only"]
Dates = Literal["day-first", "month-first", "year-first", "serial"]
Decimal = Literal[".", ","]
