"""Parse input files into typed records, and serialize records for export.

`models` reads process models, `event_logs` reads event logs, and `ticket_table` reads tickets. `tables` has what all
tabular formats share. No reader accesses a store: `kgstore.mapping` converts the records to triples.
"""
