"""The dashboard and the API documentation page, in Chromium against a live service."""

from playwright.sync_api import expect

from harness.api import assert_problem
from harness.processes import wait_until
from tests.dashboard.page_objects import READ_KEY, build_html_payload

TICKETS = [
    {"id": "T-1", "text": "VPN drops every hour on the office wifi", "team": "net"},
    {"id": "T-2", "text": "Printer is out of ink", "team": "desk"},
    {"id": "T-3", "text": "Wifi is slow and the VPN drops", "team": "net"},
]


def test_api_key_is_requested_until_valid_and_stored_until_cleared(dashboard):
    page = dashboard.open_page(api_key="wrong")
    expect(page.get_by_role("alert")).to_have_text("The service rejected that key.")
    dashboard.enter_api_key(READ_KEY)
    expect(page.get_by_role("heading", name="No models yet")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", name="No models yet")).to_be_visible()
    page.get_by_role("button", name="Forget the key").click()
    expect(page.get_by_role("dialog")).to_be_visible()


def test_page_tracks_model_creation_server_restart_and_deletion(dashboard, client, authenticated_service):
    page = dashboard.open_page()
    expect(page.get_by_text(f"eigenstream ingest notes DIRECTORY --url {dashboard.url}")).to_be_visible()
    model = client.model("tickets").create()
    expect(page.get_by_text(f"curl {dashboard.url}/v1/models/tickets/documents")).to_be_visible()

    model.add_documents(TICKETS, wait=True)
    expect(page.get_by_role("status")).to_contain_text("Converged")
    expect(dashboard.get_panel("Spectrum").locator(".point")).to_have_count(3)
    expect(dashboard.get_panel("Residuals").get_by_role("img", name="the tolerance 0.03")).to_be_visible()
    page.get_by_role("searchbox", name="Search").fill("toner")
    expect(dashboard.get_panel("Search")).to_contain_text("Not seen yet: toner")

    authenticated_service.kill(authenticated_service.api_server)
    expect(page.get_by_role("alert")).to_contain_text("The service does not respond")
    authenticated_service.start_api_server()
    model.add_documents([{"id": "T-4", "text": "Order more toner"}])
    expect(dashboard.get_statistic("documents")).to_have_text("4")
    expect(dashboard.get_panel("Search").get_by_role("heading", level=3).first).to_contain_text("T-4")
    expect(dashboard.get_panel("Map")).to_contain_text("4 documents")
    expect(page.get_by_role("alert")).to_be_hidden()

    model.delete()
    expect(page.get_by_role("heading", name="The model tickets has been deleted")).to_be_visible()


def test_residual_chart_is_drawn_before_the_first_measurement(dashboard, client):
    # A text without terms leaves nothing to measure.
    client.model("tickets").create().add_documents([{"text": "?!"}], wait=True)
    dashboard.open_page()
    expect(dashboard.page.get_by_role("img", name="Not measured yet")).to_have_count(2)


def test_written_forms_and_corrections_are_shown(dashboard, client):
    model = client.model("tickets").create(language="english")
    model.add_documents([{"text": "Restore the directory"}, {"text": "Replace the battery"}], wait=True)
    page = dashboard.open_page()
    for panel_name in ("Components", "Map", "Search"):
        expect(dashboard.get_panel(panel_name)).to_contain_text("directory")
    page.get_by_role("searchbox", name="Search").fill("batery")
    expect(dashboard.get_panel("Search")).to_contain_text("Searched for battery instead of batery.")
    expect(dashboard.get_panel("Search")).to_contain_text("Replace the battery")


def test_corrupt_model_is_listed_with_cause(dashboard, client, authenticated_service):
    version_directory = authenticated_service.data_dir / "models" / "broken" / "versions"
    version_directory.mkdir(parents=True)
    (version_directory / "1.json").write_text("{")
    try:
        expect(dashboard.open_page().get_by_role("main")).to_contain_text("model broken is corrupt")
    finally:
        client.model("broken").delete()


def test_html_in_documents_is_escaped(dashboard, client):
    record = {
        "id": build_html_payload("id"),
        "text": f"wifi {build_html_payload('text')}",
        "metadata": {build_html_payload("key"): build_html_payload("value")},
    }
    client.model("tickets").create().add_documents(
        [record, {"id": "T-0", "tokens": [build_html_payload("term")]}], wait=True
    )
    page = dashboard.open_page()
    page.get_by_role("searchbox", name="Search").fill("wifi")
    for label in ("id", "text", "key", "value"):
        expect(dashboard.get_panel("Search")).to_contain_text(build_html_payload(label))
    for panel_name in ("Components", "Map"):
        expect(dashboard.get_panel(panel_name)).to_contain_text(build_html_payload("term"))

    dashboard.click_ringed_point(dashboard.get_panel("Map"))
    for label in ("id", "text", "key", "value"):
        expect(page.get_by_role("dialog")).to_contain_text(build_html_payload(label))
    page.get_by_role("dialog").get_by_role("link", name="Similar").click()
    expect(dashboard.get_panel("Search")).to_contain_text(f"Similar to {build_html_payload('id')}")
    dashboard.get_panel("Map").locator(".point").first.hover(force=True)
    expect(dashboard.get_panel("Map")).to_contain_text(
        f"{build_html_payload('id')} wifi {build_html_payload('text')}"
    )
    expect(page.locator("main img, #injected")).to_have_count(0)


def test_every_model_kind_can_be_queried_by_keyboard(dashboard, client):
    client.model("a-tickets").add_documents(TICKETS, wait=True)
    client.model("b-words").add_sentences(["The cat sat down.", "The cat sat up.", "The dog ran."], wait=True)
    client.model("c-baskets").create("pairs", weighting="none").add_pairs(
        [("Green tea", build_html_payload("right"), 9), ("milk", "bread")], wait=True
    )
    page = dashboard.open_page()
    search_box = page.get_by_role("searchbox")

    def type_query(model_name, panel_name, text):
        dashboard.focus_by_keyboard(page.get_by_role("link", name=model_name))
        page.keyboard.press("Enter")
        dashboard.focus_by_keyboard(dashboard.get_panel(panel_name).get_by_role("searchbox").first)
        page.keyboard.type(text)
        return dashboard.get_panel(panel_name).get_by_role("listitem").first

    top_result = type_query("a-tickets", "Search", "office")
    expect(top_result).to_contain_text("T-1")
    dashboard.focus_by_keyboard(top_result.get_by_role("link", name="Similar"))
    page.keyboard.press("Enter")
    expect(top_result).to_contain_text("T-3")

    top_result = type_query("b-words", "Next word", "the d")
    expect(top_result).to_contain_text("dog")
    dashboard.focus_by_keyboard(top_result.get_by_role("button"))
    page.keyboard.press("Enter")
    expect(search_box).to_have_value("the dog ")
    expect(top_result).to_contain_text("ran")
    client.model("b-words").add_sentences(["The dog sat down."], wait=True)
    perplexity = client.model("b-words").convergence(wait_s=60).running_perplexity
    expect(dashboard.get_panel("Running perplexity")).to_contain_text(
        f"Kneser-Ney: {perplexity.kneser_ney:.3g}"
    )

    expect(type_query("c-baskets", "Predict", "Green tea")).to_contain_text(build_html_payload("right"))
    expect(page.locator("main img, #injected")).to_have_count(0)


def test_page_and_charts_adapt_to_viewport_and_color_scheme(dashboard, client):
    long_text = "x" * 300
    client.model(long_text[:63]).add_documents(
        [*TICKETS, {"id": long_text, "text": f"vpn {long_text}", long_text: long_text}], wait=True
    )
    page = dashboard.open_page()
    page.get_by_role("searchbox", name="Search").fill("vpn")
    expect(dashboard.get_panel("Search")).to_contain_text(long_text)
    bar = dashboard.get_panel("Spectrum").locator(".point path").first
    expect(bar).to_have_css("fill", "rgb(67, 83, 217)")

    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 340, "height": 700})
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 26)")
    expect(bar).to_have_css("fill", "rgb(142, 155, 255)")
    wait_until(lambda: not dashboard.has_horizontal_overflow(), timeout_s=60)


def test_api_docs_page_sends_request_with_entered_key(dashboard, client):
    client.model("tickets").create()
    page = dashboard.page
    page.goto(f"{dashboard.url}/docs")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".auth-container input").fill(READ_KEY)
    page.get_by_role("button", name="Apply credentials").click()
    page.locator(".auth-container").get_by_role("button", name="Close").click()
    page.get_by_text("List Models").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"name": "tickets"')


def test_static_files_have_security_policy_and_come_from_allowlist(authenticated_service):
    for path in ("/", "/docs", "/static/index.html", "/static/plotly.min.js"):
        headers = authenticated_service.http.get(path).raise_for_status().headers
        assert "default-src 'none'; script-src 'self';" in headers["Content-Security-Policy"]
        assert "unsafe" not in headers["Content-Security-Policy"]
        response = authenticated_service.http.get(path, headers={"If-None-Match": headers["ETag"]})
        assert response.status_code == 304
    for path in ("/static/widgetbundle.js", "/static/..%2Fserver.py"):
        assert_problem(authenticated_service.http.get(path), 404)
