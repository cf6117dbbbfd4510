"""The task `owner`. Its training data maps each asset's IRI to its owner's, and a query is an asset's IRI."""

from example_plugin import ASSET_CLASS, OWNER_PROPERTY
from kgstore.completion.prediction import Slot
from kgstore.completion.task import Example, Question, Task
from kgstore.mapping.vocabulary import RDF


class OwnerTask(Task):
    """Predicts the owner of each asset that has none."""

    def has_facts(self, generation):
        return generation.has_fact(None, OWNER_PROPERTY)

    def read_facts(self, generation, settings):
        return {quad.subject.value: quad.object.value for quad in generation.iter_facts(None, OWNER_PROPERTY)}

    def read_questions(self, content, settings):
        return (Question(iri, iri) for iri in content.decode().split())

    def build_query(self, generation, slot, settings):
        return slot.get_subject().value

    def rank_missing_slots(self, generation, data, method, top, settings):
        for quad in generation.iter_facts(None, RDF.type, ASSET_CLASS):
            if quad.subject.value not in data:
                yield Slot(quad.subject, OWNER_PROPERTY), method.rank(quad.subject.value, top)

    def split_holdout(self, data, settings):
        (asset, owner), *training_pairs = sorted(data.items())
        return dict(training_pairs), [Example(asset, (owner,), asset)]

    def read_examples(self, content, data, settings):
        return [Example(asset, (owner,), asset) for asset, owner in map(str.split, content.decode().splitlines())]

    def get_possible_answers(self, data):
        return set(data.values())
