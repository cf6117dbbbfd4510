"""The methods and command-line options that this package adds to the task `activity`."""

from kgstore.completion.embeddings.options import EMBEDDING_METHODS, EMBEDDING_OPTIONS
from kgstore.completion.spec import Option

# From a method's name in the task `activity`, which has its own `ranker` and `rules`, to its name in the task `link`.
LINK_METHODS = {"link-ranker": "ranker", "link-rules": "rules", **{name: name for name in EMBEDDING_METHODS}}
TRANSLATIONS = ("1", "2a", "2b", "3")

TRANSLATED_METHODS = {
    "rlrecommender": "kgstore.completion.translations.rlrecommender:RLRecommender",
    **{name: f"kgstore.completion.translations.methods:{name.replace('-', '_')}" for name in LINK_METHODS},
}
TRANSLATION_OPTIONS = (
    Option(
        "translation",
        f"activity, with a link method: how process models are converted to triples; one of {', '.join(TRANSLATIONS)}.",
        "2b",
    ),
    Option("augment", "activity, with an embedding: train on each hasLabel triple twice.", False, bool),
    Option("post_filter", "activity, with a link method: propose only labels that the draft lacks.", True, bool),
    *EMBEDDING_OPTIONS,
)
