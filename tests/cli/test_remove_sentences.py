from harness.api import ModelApi
from tests.support.markers import sqlite_only


@sqlite_only
def test_sentence_is_subtracted_once(service, run_cli):
    api = ModelApi(service.http, "sentences")
    api.write(["Ink runs out.", "Paper jams."])
    assert run_cli("remove", api.name, "--sentence", "Paper jams.", "--dry-run").exit_code == 1
    assert run_cli("remove", api.name, "--sentence", "Paper jams.").exit_code == 0
    assert api.post_query("score", inputs=["Paper jams"])["oov"] == 2
    assert run_cli("remove", api.name, "--sentence", "Paper jams.").exit_code == 1
