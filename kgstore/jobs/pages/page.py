"""The input and output types of the functions that build pages."""

from collections.abc import Mapping
from typing import NamedTuple

from pyoxigraph import NamedNode

from kgstore.jobs.context import WorkerContext
from kgstore.jobs.pages.display_names import NameResolver
from kgstore.store import Generation

PAGE_SIZE = 50  # the default number of rows on one page of a list


class Page(NamedTuple):
    """The file name of one of the server's templates, and the variables to render it with."""

    template: str
    variables: dict[str, object]


class ResourceContext(NamedTuple):
    """A request for the page of one resource."""

    worker: WorkerContext
    source: Generation  # the graphs that describe the resource; see `NameResolver.find_source`
    names: NameResolver
    resource: NamedNode
    parameters: Mapping[str, str]  # of the URL's query string
    page_number: int  # from 1
