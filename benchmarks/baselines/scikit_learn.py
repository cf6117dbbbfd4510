"""The scikit-learn baseline: word and character TF-IDF with a linear SVM, and TF-IDF cosine for similar tickets.

python scikit_learn.py train TRAIN.csv MODELS TASK...
python scikit_learn.py triage TEST.csv MODELS OUTPUT.csv
"""

import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC


def read_tickets(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    """Return the ticket table, and the text of each ticket."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table, table["summary"] + "\n" + table.get("description", "")


def train_models(tickets_path: Path, model_directory: Path, *tasks: str) -> None:
    """Fit a model for each of `tasks`, and save it in `model_directory`."""
    table, texts = read_tickets(tickets_path)
    model_directory.mkdir(exist_ok=True)
    for task in tasks:
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        if task == "similar":
            model = (words, words.fit_transform(texts).T.tocsr(), table["id"].to_numpy(str))
        else:
            characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2)
            model = make_pipeline(make_union(words, characters), LinearSVC(C=0.5)).fit(texts, table[task])
        joblib.dump(model, model_directory / task)


def triage_tickets(tickets_path: Path, model_directory: Path, output: Path) -> None:
    """Write the tickets to `output`, with a column of predictions for each model in `model_directory`."""
    table, texts = read_tickets(tickets_path)
    for path in model_directory.iterdir():
        if path.name == "similar":
            words, index, ids = joblib.load(path)
            cosines = (words.transform(texts) @ index).toarray()
            table["similar"] = ["; ".join(row) for row in ids[np.argpartition(-cosines, range(5))[:, :5]]]
        else:
            table[path.name] = joblib.load(path).predict(texts)
    table.to_csv(output, index=False)


if __name__ == "__main__":
    action, tickets_path, model_directory, *arguments = sys.argv[1:]
    if action == "train":
        train_models(Path(tickets_path), Path(model_directory), *arguments)
    else:
        triage_tickets(Path(tickets_path), Path(model_directory), Path(arguments[0]))
