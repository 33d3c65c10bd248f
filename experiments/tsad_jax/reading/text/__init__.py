"""From text, and from workbooks by way of text, to frames of cells."""
