"""The registry entry of the task `link`: its methods and its command-line options."""

from kgstore.completion.embeddings.options import EMBEDDING_METHODS, EMBEDDING_OPTIONS
from kgstore.completion.spec import Option, TaskSpec
from kgstore.mapping.fact_kinds import PLAIN_RDF
from kgstore.mapping.logs import LOGS
from kgstore.mapping.rows import TABLES

LINK = TaskSpec(
    name="link",
    summary="a missing triple of your own RDF, for any predicate",
    implementation="kgstore.completion.links.task:LinkTask",
    methods={
        "ranker": "kgstore.completion.links.ranker:Ranker",
        "rules": "kgstore.completion.links.rules:RulesMethod",
        **EMBEDDING_METHODS,
    },
    inputs=(PLAIN_RDF, TABLES, LOGS),  # `LinkTask.get_input_kinds` refines this for a trained model
    options=(
        *EMBEDDING_OPTIONS,
        Option("events", "link: also learn from the event logs.", True, bool),
        Option("event_property", "link: a property whose values match entities to the logs' activity names."),
        Option("also_predicate", "link: also learn from this predicate, such as kg:followedBy.", [], repeatable=True),
        Option("skip_predicate", "link: do not learn from this predicate.", [], repeatable=True),
        Option("embedding", "link: an embedding method whose score the ranker uses as a further feature."),
        Option("effort", "link: a multiplier for the work spent on mining rules.", 1.0, float),
        Option("time_budget", "link: the time limit for mining rules, in seconds.", 300.0, float),
        Option("predicate", "link: complete only this predicate.", [], repeatable=True, run_only=True),
        Option("class_", "link: complete only the members of this class.", [], repeatable=True, run_only=True),
        Option("graph", "link: complete only the entities of this named graph.", [], repeatable=True, run_only=True),
        Option("max_gaps", "link: complete at most this many gaps, most probable first.", 20_000, int, run_only=True),
        Option(
            "zero_shot",
            "link: evaluate by holding out all triples of this share of the events.",
            0.0,
            float,
            run_only=True,
        ),
    ),
)
