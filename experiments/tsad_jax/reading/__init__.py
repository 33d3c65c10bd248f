"""From files, frames and live lines to one `Table`."""

from tsad_jax.reading.files import read_table

__all__ = ["read_table"]
