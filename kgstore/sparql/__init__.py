"""SPARQL queries and updates on top of Oxigraph: datasets, parameters, the network guard and the `kgf:` functions."""
