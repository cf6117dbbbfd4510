"""Link prediction: ranking the missing subject or object of a triple in any RDF graph.

The modules of this package share these terms:

- An *entity* is a subject or an object, and a *relation* is a predicate. Both have integer ids.
- A *step* is a relation with a direction. Step `2 * r` leads from the subject to the object of relation `r`, and step
  `2 * r + 1` leads back. So `step ^ 1` is the inverse step, `step >> 1` the relation, and `step & 1` the direction.
- A *slot* is an entity and a step. Its *values* are the entities that the step leads to.
- An *event* is an entity that occurs as an activity in an event log.
"""
