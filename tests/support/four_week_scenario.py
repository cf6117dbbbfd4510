"""Four weeks of ticket exports, reviews, a purge and a rollback. Used by a test and by a benchmark."""

import time

from support.files import find_marker_locations, format_csv, get_stored_tickets, write_file

PURGED_MARKER = "Zyxquorblat"
EMAIL_ADDRESS = "zoe.quaxley@example.org"
_OUTCOME_COLUMNS = ("template", "status", "resolution", "hours", "complexity")  # empty in an open ticket


def run_four_week_scenario(store, rows, directory):
    """Run the scenario on `store` with the ticket `rows`, writing exports to `directory`, and assert the final state.

    Each export repeats half of the previous one, in which the newest tickets were still open. Return the duration of
    each load and of the purge, in seconds.
    """
    rows_per_week, durations, decided_templates = len(rows) // 5, {}, {}
    rows = [row | {"Caller mail": EMAIL_ADDRESS} for row in rows[: 5 * rows_per_week]]
    purged_row = rows[3 * rows_per_week - 1]  # it is in the exports of weeks 2 and 3
    purged_row["summary"] += f" {PURGED_MARKER} {PURGED_MARKER}"
    edited_row = rows[3 * rows_per_week]

    def load_week(week, name=None, **options):
        export_rows = [dict(row) for row in rows[(week - 1) * rows_per_week : (week + 1) * rows_per_week]]
        for row in export_rows[-rows_per_week // 3 :] + [row for row in export_rows if row["id"] in decided_templates]:
            row |= {column: "" for column in _OUTCOME_COLUMNS if column in row}
        file = write_file(
            directory / f"{name or week}.csv",
            format_csv([list(export_rows[0]), *(row.values() for row in export_rows)]),
        )
        start_time = time.perf_counter()
        summary = store.load(file, name="desk", **options)
        durations[f"load of week {week}"] = time.perf_counter() - start_time
        return summary

    def review_predictions():
        store.complete("template", "similar")
        ids = {ticket.iri: ticket.id for ticket in get_stored_tickets(store).values()}
        queue = {ids[record["subject"]]: record for record in reversed(store.review("template", limit=100_000))}
        (accepted_id, accepted), (rejected_id, rejected) = [
            item for item in queue.items() if item[0] not in (purged_row["id"], *decided_templates)
        ][:2]
        store.accept(accepted["prediction"])
        store.reject(rejected["prediction"])
        decided_templates.update({accepted_id: accepted["value"], rejected_id: None})
        return queue

    load_week(1, drop="Caller mail")
    review_predictions()
    assert load_week(2).ticket_counts["new"] == rows_per_week
    store.accept(review_predictions()[purged_row["id"]]["prediction"])
    purged_iri = get_stored_tickets(store)[purged_row["id"]].iri
    assert find_marker_locations(store, PURGED_MARKER)
    start_time = time.perf_counter()
    store.remove(f"desk/{purged_row['id']}", purge=True)
    durations["purge"] = time.perf_counter() - start_time
    assert load_week(3).purged_count == 1
    review_predictions()

    summary, edited_row["summary"] = edited_row["summary"], "A wrong export"
    generation_id = store.history()[-1]["id"]
    load_week(4, "wrong")
    review_predictions()  # these decisions must survive the rollback of the load
    store.rollback(generation_id)
    assert len(get_stored_tickets(store)) == 4 * rows_per_week - 1
    edited_row["summary"] = f"{summary} (edited)"
    load_week(4)
    review_predictions()

    tickets = get_stored_tickets(store)
    assert tickets.keys() == {row["id"] for row in rows} - {purged_row["id"]}
    assert tickets[edited_row["id"]].summary == edited_row["summary"]
    templates = {name: ticket.template or ticket.reviewed_values.get("template") for name, ticket in tickets.items()}
    assert {name: templates[name] for name in decided_templates} == decided_templates
    assert len(store.decisions()) == len(decided_templates) == 10
    assert [
        find_marker_locations(store, marker)
        for marker in (PURGED_MARKER, EMAIL_ADDRESS, f'"{purged_row["id"]}"', purged_iri)
    ] == [[]] * 4
    return durations
