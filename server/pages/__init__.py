"""The HTML pages. A job of `kgstore.jobs.pages` computes a page's variables, and a Jinja template renders them."""
