"""The declarations of the three ticket tasks, which the registry reads without importing their implementations."""

from kgstore.completion.spec import Option, TaskSpec
from kgstore.mapping.tickets import TICKETS
from kgstore.mapping.vocabulary import KG

_PACKAGE = "kgstore.completion.tickets"
_CLOSED_WHEN = Option(
    "closed_when",
    "Tickets: the condition for a closed ticket, as STATUS,STATUS or COLUMN=VALUE or COLUMN=*. "
    "Repeat it for alternatives.",
    repeatable=True,
)
_FEATURE = Option(
    "feature", "Tickets: an extra column to use as a feature. It must be known when a ticket arrives.", repeatable=True
)
_EFFORT_CUTOFFS = Option(
    "effort_cutoffs",
    "Tickets: the maximum hours of effort for low and for medium complexity, such as 1.5,8. "
    "By default, closed tickets are split into thirds.",
)

COMPLEXITY = TaskSpec(
    name="complexity",
    summary="how complex a ticket is",
    implementation=f"{_PACKAGE}.task:ComplexityTask",
    methods={
        "learned": f"{_PACKAGE}.supervised:LearnedComplexity",
        "rules": f"{_PACKAGE}.rule_based_complexity:RuleTableComplexity",
        "cart": f"{_PACKAGE}.rule_based_complexity:DecisionTreeComplexity",
        "majority": f"{_PACKAGE}.majority:MajorityComplexity",
    },
    inputs=(TICKETS,),  # a user's rulebook needs no entry: RDF in the ontology's terms changes every kind's revision
    predicates={KG.complexity: None},
    single_valued=(KG.complexity,),
    ground_truth=f"{_PACKAGE}.complexity_labels:find_true_complexity",
    options=(_CLOSED_WHEN, _FEATURE, _EFFORT_CUTOFFS),
)
TEMPLATE = TaskSpec(
    name="template",
    summary="the template that fits a ticket",
    implementation=f"{_PACKAGE}.task:TemplateTask",
    methods={
        "learned": f"{_PACKAGE}.supervised:LearnedTemplates",
        "majority": f"{_PACKAGE}.majority:MajorityTemplate",
    },
    inputs=(TICKETS,),
    predicates={KG.template: None},
    single_valued=(KG.template,),
    options=(_CLOSED_WHEN, _FEATURE),
)
SIMILAR = TaskSpec(
    name="similar",
    summary="the past tickets that are like a ticket",
    implementation=f"{_PACKAGE}.similar_task:SimilarTask",
    methods={"search": f"{_PACKAGE}.similar:SimilaritySearch"},
    inputs=(TICKETS,),
    predicates={KG.similarTo: None, KG.possibleDuplicate: None},
    options=(_CLOSED_WHEN,),
)
