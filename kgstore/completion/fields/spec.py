"""The declaration of the task `field`, which the registry reads without importing its implementation."""

from kgstore.completion.spec import Option, TaskSpec
from kgstore.mapping.fact_kinds import PLAIN_RDF
from kgstore.mapping.tickets import TICKETS

_PACKAGE = "kgstore.completion.fields"

FIELD = TaskSpec(
    name="field",
    summary="any column or property that --field names",
    implementation=f"{_PACKAGE}.task:FieldTask",
    methods={"learned": f"{_PACKAGE}.method:LearnedFields", "majority": f"{_PACKAGE}.method:MajorityFields"},
    inputs=(TICKETS, PLAIN_RDF),  # `FieldTask.get_input_kinds` refines this for a trained model
    required_option="field",
    options=(
        Option(
            "field",
            "field: a column or property to predict, by its name or IRI. Repeat it for several. It is remembered.",
            repeatable=True,
        ),
        Option("coverage", "field: the probability that a number lies in its predicted interval.", 0.8, float),
    ),
)
