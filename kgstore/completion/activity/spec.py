"""The registry entry of the task `activity`. It names its classes as strings, so that importing it loads no numpy."""

from kgstore.completion.spec import TaskSpec
from kgstore.completion.translations.options import TRANSLATED_METHODS, TRANSLATION_OPTIONS
from kgstore.mapping.models import MODELS
from kgstore.mapping.vocabulary import KG, SKOS

ACTIVITY = TaskSpec(
    name="activity",
    summary="the label of a node in a process model",
    implementation="kgstore.completion.activity.task:ActivityTask",
    methods={
        "ranker": "kgstore.completion.activity.ranker:Ranker",
        "rules": "kgstore.completion.activity.rules:RulesMethod",
        **TRANSLATED_METHODS,
    },
    inputs=(MODELS,),
    predicates={KG.hasLabel: None, KG.mayBeFollowedBy: KG.Activity, SKOS.closeMatch: KG.Label},
    single_valued=(KG.hasLabel,),
    options=TRANSLATION_OPTIONS,
)
