"""From files to tables and `Rows`, and back."""
