"""An end-to-end scenario on the sample tickets."""

import csv

from support.four_week_scenario import run_four_week_scenario


def test_weekly_exports_with_reviews_purge_and_rollback(store, sample_data, tmp_path):
    with (sample_data / "tickets/tickets.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["template"]]
    run_four_week_scenario(store, rows[:150], tmp_path)
