"""Loading, reloading and removing sources."""

import random
import shutil

import pytest

from kgstore import InputError, KGStore, StoreError
from support.commands import build_chain_graph, export_quads, run_kgstore, write_json_lines


def get_file_counts(summary):
    return summary.added, summary.changed, summary.unchanged


def test_directories_with_equal_file_names_load_independently(store, sample_data, tmp_path):
    for directory_name, file in zip(
        ("east", "west"), sorted((sample_data / "models").rglob("*.bpmn"))[::20], strict=True
    ):
        (tmp_path / directory_name).mkdir()
        shutil.copy(file, tmp_path / directory_name / "m0.bpmn")
        assert get_file_counts(store.load(tmp_path / directory_name)) == (1, 0, 0)
    assert store.info()["counts"]["models"] == 2
    old_state = export_quads(store), store.history()
    for directory_name in ("east", "west"):
        assert get_file_counts(store.load(tmp_path / directory_name)) == (0, 0, 1)
    assert (export_quads(store), store.history()) == old_state


def test_malformed_file_reports_line_and_cause_and_changes_nothing(writable_models, sample_data, tmp_path):
    valid_file = next((sample_data / "models").rglob("*.bpmn"))
    (tmp_path / "new").mkdir()
    shutil.copy(valid_file, tmp_path / "new" / "good.bpmn")
    (tmp_path / "new" / "bad.bpmn").write_text("<definitions>\n<process>\n</definitions>")
    old_state = export_quads(writable_models, predictions=True), writable_models.history()
    message = run_kgstore("load", tmp_path / "new", store=writable_models, expect_success=False).stderr
    assert "bad.bpmn, line 3" in message and "mismatch" in message
    assert (export_quads(writable_models, predictions=True), writable_models.history()) == old_state


def test_failed_first_load_leaves_no_store(store, tmp_path):
    (tmp_path / "bad.bpmn").write_text("<definitions")
    with pytest.raises(InputError):
        store.load(tmp_path / "bad.bpmn")
    assert not store.path.exists()


def test_unrelated_content_under_same_name_is_rejected(store, tmp_path):
    first = write_json_lines(tmp_path / "a" / "m.jsonl", build_chain_graph("m", "Order", "Pay", "Ship"))
    second = write_json_lines(tmp_path / "b" / "m.jsonl", build_chain_graph("m", "Hire", "Train", "Review"))
    store.load(first)
    with pytest.raises(InputError, match=r"--replace.*--append.*--name"):
        store.load(second)
    assert get_file_counts(store.load(second, append=True)) == (1, 0, 0)
    assert get_file_counts(store.load(second, append=True)) == (0, 0, 1)
    assert get_file_counts(store.load(second, replace=True)) == (0, 1, 0)
    assert not any("Ship" in line for line in export_quads(store))


def test_preferred_label_is_most_frequent_surface_form(store, tmp_path):
    def read_preferred_labels():
        return [line.split('"')[1] for line in export_quads(store) if "prefLabel" in line]

    store.load(write_json_lines(tmp_path / "a.jsonl", build_chain_graph("a", "check-stock")))
    store.load(
        write_json_lines(
            tmp_path / "b.jsonl", build_chain_graph("b", "Check Stock"), build_chain_graph("c", "Check Stock")
        )
    )
    assert read_preferred_labels() == ["Check Stock"]
    store.remove("b.jsonl")
    assert read_preferred_labels() == ["check-stock"]
    store.remove("a.jsonl")
    assert export_quads(store) == set()


def test_remove_accepts_directory_or_file_of_collection(writable_models):
    assert writable_models.remove("models/purchasing").counts == {"models": 12}
    assert writable_models.remove("models/it-change/it-change-france.bpmn").counts == {"models": 1}
    with pytest.raises(StoreError, match="no collection or source"):
        writable_models.remove("models/it")
    assert writable_models.info()["counts"]["models"] == 23


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_loads_and_removals_equals_fresh_load(seed, store, tmp_path):
    rng = random.Random(seed)
    names = ["Pay", "pay", "PAY!", 'Say "hi"\\', "Prüfen", "a < b", "受注", "Task 1", None]
    loaded_names = {}
    for _ in range(12):
        file = tmp_path / f"{rng.randrange(4)}.jsonl"
        if file in loaded_names and rng.random() < 0.3:
            store.remove(loaded_names.pop(file))
        else:
            write_json_lines(
                file, *(build_chain_graph(f"m{i}", *rng.choices(names, k=rng.randint(1, 5))) for i in range(2))
            )
            store.load(file, replace=True)
            loaded_names[file] = file.name
    fresh_store = KGStore(tmp_path / "fresh")
    fresh_store.load(*sorted(loaded_names, reverse=True))
    assert export_quads(store) == export_quads(fresh_store) != set()
