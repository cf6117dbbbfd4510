"""Read tabular files into a `Table` of strings, identify its columns and parse their values."""
