"""Private: rows, tables and files. Import the public names from `handfm`."""
