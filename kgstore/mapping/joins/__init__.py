"""Key joins: columns whose values identify other resources, and the links that follow from them.

A *record set* is a group of like resources, such as the tickets of one collection. A *column* is one predicate on a
record set. A *key* is a normalised value, and a *key column* is one by which resources are identified. A *join* pairs a
*source* column with a *target* column, and gives each source record a *link* to the target record with the same key.

Joins and links are a function of the facts alone, so the order of loading does not matter.
"""
