"""An example plug-in. Every kgstore command imports this module for its spec, so it imports no large library."""

from pyoxigraph import NamedNode

from kgstore.completion.spec import Option, TaskSpec
from kgstore.mapping.fact_kinds import PLAIN_RDF

ASSET_CLASS = NamedNode("urn:example:Asset")
OWNER_PROPERTY = NamedNode("urn:example:owner")

OWNER = TaskSpec(
    name="owner",
    summary="the owner of an asset",
    implementation="example_plugin.task:OwnerTask",
    methods={"most-frequent": "example_plugin.methods:MostFrequentOwner"},
    inputs=(PLAIN_RDF,),
    predicates={OWNER_PROPERTY: ASSET_CLASS},
    single_valued=(OWNER_PROPERTY,),
    options=(Option("min_assets", "owner: propose only owners with at least this many assets.", 1, int),),
)
