"""The ``language`` setting through HTTP."""

from harness.api import assert_problem, assert_success


def patch_model(model_api, **changes):
    return model_api.http.patch(model_api.path, json=changes)


def test_detected_language_can_be_turned_off_and_on(model_api):
    model_api.write([{"id": "a", "text": "The scanner is out of order again"}])
    description = model_api.get()
    assert (description["settings"]["language"], description["analyzer"]["language"]) == ("auto", "english")
    assert model_api.post_query("search", query="scaner")["corrections"] == {"scaner": "scanner"}
    for setting, expected_language, expected_ids in [(None, None, []), ("auto", "english", ["a"])]:
        assert_success(patch_model(model_api, language=setting))
        assert assert_success(patch_model(model_api, tolerance=0.02))["settings"]["language"] == setting
        model_api.wait_until_settled()
        assert model_api.get()["analyzer"]["language"] == expected_language
        assert list(model_api.search_scores("orders", correct_spelling=False)) == expected_ids


def test_model_without_a_language_matches_a_request_that_names_none(model_api):
    model_api.create(language=None)
    assert assert_success(model_api.http.put(model_api.path, json={}))["settings"]["language"] is None
    assert (
        assert_problem(model_api.http.put(model_api.path, json={"language": "auto"}), 409)["param"]
        == "language"
    )


def test_language_cannot_change_without_stored_text(model_api):
    model_api.create(store=False)
    assert (
        assert_problem(patch_model(model_api, language="english"), 422, "not_stored")["param"] == "language"
    )


def test_language_is_rejected_for_other_kinds(model_api):
    model_api.create(kind="pairs")
    assert (
        assert_problem(patch_model(model_api, language="english"), 422, "wrong_kind")["param"] == "language"
    )
