"""Read event logs from XES, OCEL, tables and JSON into the records of `event_log`, and write them as XES."""
