"""The jobs that compute what the server's HTML pages show. They run in workers, and so do not import Flask."""
