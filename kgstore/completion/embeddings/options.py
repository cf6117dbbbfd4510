"""The names and command-line options of the embedding methods, for the specs of the tasks that offer them."""

from kgstore.completion.spec import Option

MODELS = ("transe", "distmult", "rotate", "tucker", "complex", "conve", "hitter")  # these learn from triples alone
EVENT_METHODS = ("teke", "ekl-full", "ekl-cause", "ekl-auto")  # these also learn from event logs
EMBEDDING_METHODS = {
    name: f"kgstore.completion.embeddings.methods:{name.replace('-', '_')}" for name in (*MODELS, *EVENT_METHODS)
}

EMBEDDING_OPTIONS = (
    Option("param", "For embeddings: a parameter as NAME=VALUE, such as dim=128. Repeatable.", [], repeatable=True),
    Option("tune", "For embeddings: the number of trials of a parameter search; 0 runs no search.", 0, int),
    Option("device", "For embeddings: the torch device for training, such as cuda or cuda:1.", "cpu"),
)
