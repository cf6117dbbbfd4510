"""rdflib-endpoint over an Oxigraph database: python rdflib_server.py DATABASE PORT"""

import sys

import rdflib
import uvicorn
from rdflib_endpoint import SparqlEndpoint

if __name__ == "__main__":
    graph = rdflib.Dataset(store="Oxigraph", default_union=True)
    graph.open(sys.argv[1])
    uvicorn.run(SparqlEndpoint(graph=graph, path="/sparql"), host="127.0.0.1", port=int(sys.argv[2]), log_level="error")
