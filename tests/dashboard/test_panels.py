"""The query panels at desktop and phone sizes. The tests share their models, and a page for each size."""

import json
import random
import re
import signal
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from harness.processes import wait_until
from tests.dashboard.page_objects import build_html_payload, open_client, open_dashboard

VIEWPORTS = {"desktop": {"width": 1360, "height": 900}, "phone": {"width": 360, "height": 740}}
LONG_TEXT = "The printer jams.\n" + "Paper is stuck in the tray. " * 100 + "The last sentence."
METADATA = {f"field{index}": index for index in range(12)} | {"serial": 2**63 - 1, "by": {"name": "desk"}}
TICKETS = [
    {"id": "T-1", "text": "😀𝒳😀 VPN drops on the office wifi", "team": "net"},
    {"id": "T/2 #?&%", "text": LONG_TEXT, "metadata": METADATA},
    {"id": "T-3", "text": "Wifi is slow and the VPN drops", "team": "desk"},
    {"id": "..", "text": "Replace the battery", "team": "desk"},
]
HTML_ITEM = build_html_payload("item")
BASKETS = {"ann": ["tea", "jam"], "bob": ["tea", "jam", HTML_ITEM], "cy": ["beer", "crisps"], "di": ["tea"]}
SENTENCES = ["It doesn't work in Paris.", "It doesn't matter.", "The cat sat.", "猫が好きです。"]
HTML_TERM = build_html_payload("term")


def generate_stream():
    """Return 400 documents on steady subjects, of which every other one of the last 40 is on a new one."""
    rng = random.Random(0)
    subjects = [[f"subject{subject}-word{word}" for word in range(12)] for subject in range(5)]
    new_subject = [HTML_TERM, "flood", "basement", "pump", "water"]
    token_lists = [
        rng.sample(new_subject if index >= 360 and index % 2 else rng.choice(subjects), 4)
        for index in range(400)
    ]
    return [{"id": index, "tokens": tokens, "day": index} for index, tokens in enumerate(token_lists)]


@pytest.fixture(scope="module")
def client(authenticated_service):
    with open_client(authenticated_service) as api_client:
        api_client.model("tickets").create(language="english").add_documents(TICKETS, wait=True)
        pairs = [(user, item) for user, items in BASKETS.items() for item in items]
        api_client.model("shop").add_pairs(pairs, wait=True)
        api_client.model("words").add_sentences(SENTENCES, wait=True)
        api_client.model("updates").create(rank=10).add_documents(generate_stream(), wait=True)
        yield api_client


@pytest.fixture(scope="module", params=VIEWPORTS)
def dashboard(request, browser, authenticated_service, client):
    options = {"viewport": VIEWPORTS[request.param], "has_touch": request.param == "phone"}
    with open_dashboard(browser, authenticated_service.url, **options) as page_object:
        page_object.page.clock.install()
        page_object.open_page()
        yield page_object


@pytest.fixture(autouse=True)
def assert_page_is_intact(dashboard):
    yield
    expect(dashboard.page.locator("main img, #injected")).to_have_count(0)
    assert not dashboard.has_horizontal_overflow()


def open_panel(dashboard, model_name, panel_name, **parameters):
    dashboard.page.goto(f"{dashboard.url}/#{model_name}?{urlencode(parameters)}")
    return dashboard.get_panel(panel_name)


def get_hit_ids(panel):
    return panel.locator(".hits h3 a")


def test_hit_shows_highlights_after_astral_characters_and_similarity(dashboard, client):
    hit = open_panel(dashboard, "tickets", "Search", q="office wifi").get_by_role("listitem").first
    expect(hit.locator("mark")).to_have_text(["office", "wifi"])
    expected_hit = client.model("tickets").search("office wifi").hits[0]
    expect(hit.locator("p")).to_have_text(expected_hit.snippet)
    expect(hit).to_contain_text(f"similarity {expected_hit.similarity:.2f}")


def test_hit_opens_whole_document_and_escape_restores_focus(dashboard):
    link = get_hit_ids(open_panel(dashboard, "tickets", "Search", q="printer")).filter(has_text="T/2")
    link.press("Enter")
    reader = dashboard.page.get_by_role("dialog", name="Document")
    expect(reader.locator(".document-text")).to_have_text(LONG_TEXT)
    values = [json.dumps(value, separators=",:") for value in METADATA.values()]
    assert reader.locator("dt, dd").all_inner_texts() == [
        text for field in zip(METADATA, values, strict=True) for text in field
    ]
    dashboard.page.keyboard.press("Escape")
    expect(link).to_be_focused()
    expect(dashboard.page).not_to_have_url(re.compile("document="))


def test_map_point_opens_document(dashboard):
    # A new view has no rings from an earlier search.
    expect(open_panel(dashboard, "shop", "Recommend")).to_be_visible()
    panel = open_panel(dashboard, "tickets", "Map", filter='{"field1": 1}')
    dashboard.click_ringed_point(panel)
    expect(dashboard.page.get_by_role("dialog")).to_contain_text(LONG_TEXT)


def test_dot_segment_id_opens_document(dashboard):
    open_panel(dashboard, "tickets", "Search", document="..")
    expect(dashboard.page.get_by_role("dialog")).to_contain_text("Replace the battery")


def test_query_filter_and_similar_survive_reload_and_back(dashboard):
    page, panel = dashboard.page, open_panel(dashboard, "tickets", "Search")
    search_box, filter_box = (panel.get_by_role("searchbox", name=name) for name in ("Search", "Filter"))
    search_box.press_sequentially("slow")
    expect(get_hit_ids(panel).first).to_have_text("T-3")
    panel.get_by_role("link", name="Similar to T-3").click()
    expect(get_hit_ids(panel).first).to_have_text("T-1")
    panel.get_by_role("link", name="team: net").click()
    page.reload()
    expect(filter_box).to_have_value('{"team":"net"}')
    expect(panel).to_contain_text("Similar to T-3")
    expect(get_hit_ids(panel)).to_have_text(["T-1"])

    page.go_back()
    expect(filter_box).to_be_empty()
    page.go_back()
    expect(search_box).to_have_value("slow")
    expect(get_hit_ids(panel).first).to_have_text("T-3")
    page.go_back()
    expect(search_box).to_be_empty()


def test_invalid_filter_is_explained(dashboard):
    panel = open_panel(dashboard, "tickets", "Search", q="vpn")
    for text, expected_message in [("team=net", "not valid JSON"), ('{"taem": 1}', "Did you mean team?")]:
        panel.get_by_label("Filter", exact=True).fill(text)
        dashboard.page.keyboard.press("Enter")
        expect(panel).to_contain_text(expected_message)
        expect(get_hit_ids(panel)).to_have_count(0)


def test_snapshot_link_shows_document_that_live_model_reports_deleted(dashboard, client):
    page, model = dashboard.page, client.model("tickets")
    model.add_documents([{"id": "T-5", "text": "Order more toner"}], wait=True)
    model.take_snapshot("before")
    model.delete_document("T-5", wait=True)
    expect(open_panel(dashboard, "tickets", "Search", similar="T-5")).to_contain_text("has been deleted")

    panel = open_panel(dashboard, "tickets@before", "Search", q="toner")
    expect(get_hit_ids(panel).first).to_have_text("T-5")
    model.delete_snapshot("before")
    page.clock.fast_forward(2000)
    expect(page.get_by_role("heading", level=1)).to_have_text("The snapshot tickets@before has been deleted")


def test_typed_item_is_suggested_and_recommended_for(dashboard, client):
    panel = open_panel(dashboard, "shop", "Recommend")
    panel.get_by_role("searchbox").fill("TE")
    suggestions = panel.get_by_role("group", name="Items", exact=True).get_by_role("button")
    expect(suggestions).to_have_text(["tea"])
    assert [row.symbol for row in client.model("shop").find_symbols("TE", side="right").symbols] == ["tea"]
    suggestions.press("Enter")
    expect(panel.get_by_role("searchbox")).to_be_focused()
    expect(panel.get_by_role("heading", level=3)).to_have_text("To go with tea")
    expected_items = [entry.item for entry in client.model("shop").recommend(items=["tea"]).items]
    expect(panel.locator("li bdi")).to_have_text(expected_items)

    panel.get_by_role("searchbox").fill("jam")
    expect(panel.get_by_role("heading", level=3)).to_have_text("To go with tea, jam")
    expect(panel).not_to_contain_text("Not seen yet")
    dashboard.page.keyboard.press("Enter")
    selected_items = panel.get_by_role("group", name="Selected items").get_by_role("button")
    expect(selected_items).to_have_text(["tea ×", "jam ×"])
    selected_items.first.click()
    expect(dashboard.page).to_have_url(f"{dashboard.url}/#shop?item=jam")


def test_user_gets_own_items_and_unknown_symbol_gets_popular_items(dashboard):
    panel = open_panel(dashboard, "shop", "Recommend", q="ann")
    expect(panel.get_by_role("heading", level=3)).to_have_text("For the user ann")
    expect(panel.locator("li bdi").first).to_have_text(HTML_ITEM)
    panel.get_by_role("searchbox").fill("nobody")
    expect(panel.get_by_role("heading", level=3)).to_contain_text("Popular items")
    expect(panel).to_contain_text("Not seen yet: nobody")
    expect(panel.locator("li bdi").first).to_have_text("tea")


@pytest.mark.parametrize(
    ("typed", "candidate", "expected_text"),
    [
        ("It doesn'", "doesn't", "It doesn't "),
        ("work in par", "Paris", "work in Paris "),
        ("猫が", "好", "猫が好"),
    ],
)
def test_service_tokenizes_typed_text(dashboard, typed, candidate, expected_text):
    panel = open_panel(dashboard, "words", "Next word", q=typed)
    expect(panel.locator(".stale")).to_have_count(0)
    panel.get_by_role("button", name=candidate, exact=True).click()
    expect(panel.get_by_role("searchbox")).to_have_value(expected_text)


def test_perplexity_states_its_coverage(dashboard, client):
    panel = open_panel(dashboard, "words", "Next word", q="the zebra sat")
    perplexity = client.model("words").score(["the zebra sat"], eos=False).perplexity
    expect(panel).to_contain_text(f"Perplexity {perplexity:.3g} over 3 tokens, 1 of them unknown")
    expect(panel).to_contain_text("leaves out the end of the last sentence")


def test_trends_show_new_topic_and_follow_selection(dashboard, client):
    panel = open_panel(dashboard, "updates", "Trends")
    topic = panel.locator(".topics > li").first
    expect(topic.get_by_role("heading")).to_contain_text(HTML_TERM)
    expected_topic = client.model("updates").trends().topics[0]
    expect(topic).to_contain_text(f"{expected_topic.growth:.3g}× growth · {expected_topic.count} documents")
    topic.locator("ul a").first.click()
    expect(dashboard.page.get_by_role("dialog").get_by_role("heading")).to_have_text(expected_topic.ids[0])
    dashboard.page.get_by_role("button", name="Close").click()

    panel.get_by_label("Compare").select_option("100")
    expect(panel).to_contain_text("in 100 recent documents than in 300 others")
    open_panel(dashboard, "updates", "Trends", filter='{"day": {"$lt": 100}}')
    expect(panel).to_contain_text("No topic is stronger in 100 matching documents")


def test_refresh_interval_of_trends_does_not_delay_other_panels(dashboard):
    script = """async () => {
        const baseUrl = document.querySelector("script[type=module]").src;
        const importModule = (name) => import(new URL(name, baseUrl));
        const [api, trends] = await Promise.all(["api.js", "trends.js"].map(importModule));
        const timers = await importModule("timers.js");
        const panel = trends.createTrendsPanel(new api.ModelClient("updates", AbortSignal.abort()));
        return Promise.race([Promise.all([panel.refresh()]).then(() => "refresh"), timers.sleep(0)]);
    }"""
    assert dashboard.page.evaluate(script) == "refresh"


def test_paused_service_marks_state_and_results_until_it_resumes(dashboard, authenticated_service):
    page, panel = dashboard.page, open_panel(dashboard, "tickets", "Search", q="printer")
    expect(panel.locator("mark").first).to_have_text("printer")
    authenticated_service.pause(authenticated_service.api_server)
    try:
        with page.expect_request("**/search"):
            panel.get_by_role("searchbox", name="Search").fill("battery")
        expect(panel.get_by_text("These results are for the previous query")).to_be_visible()
        # The first step starts a poll if none is pending, and the second exceeds every timeout.
        page.clock.fast_forward(2000)
        page.clock.fast_forward(30_000)
        expect(page.get_by_role("alert")).to_contain_text("does not respond within 5 seconds")
        expect(page.get_by_role("status")).to_contain_text("Unknown")
        expect(panel).to_contain_text("does not respond within 30 seconds")
        expect(get_hit_ids(panel)).to_have_count(0)
    finally:
        authenticated_service.api_server.send_signal(signal.SIGCONT)
    page.clock.fast_forward(2000)
    expect(panel.locator("mark").first).to_have_text("battery")
    expect(page.get_by_role("status")).not_to_contain_text("Unknown")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_deletion_of_last_document_is_reported_in_open_reader(dashboard, client):
    model = client.model("single").create()
    model.add_documents(TICKETS[:1], wait=True)
    dashboard.page.clock.fast_forward(2000)
    open_panel(dashboard, "single", "Search", document="T-1")
    expect(dashboard.page.get_by_role("dialog")).to_contain_text("office wifi")
    model.delete_document("T-1", wait=True)
    expect(dashboard.page.get_by_role("dialog")).to_contain_text("This document has been deleted")
    model.delete()
    dashboard.page.clock.fast_forward(2000)
    expect(dashboard.page.get_by_role("heading", level=1)).to_have_text("The model single has been deleted")


def test_residual_line_gains_vertices_as_model_learns(dashboard, client):
    model = client.model("stream").create(rank=2)
    model.add_documents(TICKETS, wait=True)
    dashboard.page.clock.fast_forward(2000)
    panel = open_panel(dashboard, "stream", "Residual")
    expect(dashboard.page.get_by_role("heading", level=1)).to_have_text("stream")
    expect(panel.locator(".trace").last.locator(".js-line")).to_have_count(1)
    count_script = "element => element.querySelector('.js-plotly-plot').data[1].y.length"
    vertex_count = panel.evaluate(count_script)
    model.add_documents([{"text": "The slow printer drops paper"}, {"text": "Office battery"}], wait=True)
    wait_until(lambda: panel.evaluate(count_script) > vertex_count)
    model.delete()
