"""Reading files into tables and `Rows`, and writing `Rows` to files."""
