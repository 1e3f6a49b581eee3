"""From a table to `Rows`: the `Encoder` and its kinds of column."""
