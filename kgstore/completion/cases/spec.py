"""The specs of the tasks `next-event` and `connector`."""

from kgstore.completion.spec import Option, TaskSpec
from kgstore.mapping.logs import LOGS
from kgstore.mapping.vocabulary import KG
from kgstore.mining import DEFAULT_NOISE

NOISE_OPTION = Option(
    "noise", "The fraction of infrequent behaviour that a discovered model may omit.", DEFAULT_NOISE, float
)

NEXT_EVENT = TaskSpec(
    name="next-event",
    summary="the next activity of a running case",
    implementation="kgstore.completion.cases.next_event.task:NextEventTask",
    methods={
        "ranker": "kgstore.completion.cases.next_event.ranker:Ranker",
        "rules": "kgstore.completion.cases.next_event.rules:RulesMethod",
    },
    inputs=(LOGS,),
    predicates={KG.nextActivity: None},
    single_valued=(KG.nextActivity,),
    superseded_by=KG.nextEvent,
    ground_truth="kgstore.completion.cases.next_event.ground_truth:find_next_activities",
    options=(
        Option(
            "end_activity",
            "An activity that ends a case. Repeatable. [default: the activities at which cases often stop]",
            repeatable=True,
        ),
        Option("rank_end", "Rank the end of the case among the next activities.", False, bool),
    ),
)

CONNECTOR = TaskSpec(
    name="connector",
    summary="the connector that automates a recording, from logs with a connector column",
    implementation="kgstore.completion.cases.connector.task:ConnectorTask",
    methods={
        "ranker": "kgstore.completion.cases.connector.ranker:Ranker",
        "alignment": "kgstore.completion.cases.connector.alignment:AlignmentMethod",
    },
    inputs=(LOGS,),
    predicates={KG.automatedBy: None},
    options=(NOISE_OPTION,),
)
