"""Converting the readers' records to triples under the ontology, and back. No other package mints IRIs."""
