"""The HTTP server: the SPARQL protocols, the JSON API and the HTML pages.

Views only translate between HTTP and *jobs*: the functions of `kgstore.jobs`, which run in worker processes.
"""
