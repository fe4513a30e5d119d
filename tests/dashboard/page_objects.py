"""A service that requires API keys, and a page object for its dashboard."""

from contextlib import closing, contextmanager

from playwright.sync_api import expect

from eigenstream import Client
from harness.processes import wait_until
from tests.support.forks import ForkedService

WRITE_KEY, READ_KEY = "secret-for-writing", "secret-for-reading"
_MAX_TAB_PRESSES = 30


def build_html_payload(label):
    return f'<img src="/{label}" onerror="alert(1)"><b id="injected">{label}</b>'


class AuthenticatedService(ForkedService):
    def start_api_server(self):
        self.api_server = self.start("api", "--api-key", WRITE_KEY, "--read-only-key", READ_KEY)


class DashboardPage:
    """A browser page that records its requests, script errors and Content Security Policy violations."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.requested_urls, self.errors = [], []
        page.set_default_timeout(60_000)
        page.on("request", lambda request: self.requested_urls.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("console", self._record_policy_violation)

    def _record_policy_violation(self, message):
        # Plotly injects a style sheet for geographic maps. The policy blocks it, and nothing needs it.
        is_expected = "inline style" in message.text and message.location["url"].endswith("plotly.min.js")
        if "Content Security Policy" in message.text and not is_expected:
            self.errors.append(message.text)

    def open_page(self, model_name="", api_key=READ_KEY):
        self.page.goto(f"{self.url}/#{model_name}")
        self.enter_api_key(api_key)
        return self.page

    def enter_api_key(self, api_key):
        expect(self.page.get_by_label("API key", exact=True)).to_be_focused()
        self.page.keyboard.type(f"{api_key}\n")

    def get_panel(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def get_statistic(self, label):
        return self.page.locator(f"dt:text-is('{label}') + dd")

    def has_horizontal_overflow(self):
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")

    def click_ringed_point(self, panel):
        """Click the only ringed point of the map in ``panel``, or tap it on a touch screen."""
        # Until the map is drawn again with its axes, every point lies at the origin.
        document_points = panel.locator(".trace").first.locator(".point")
        transforms_script = "points => points.map(point => point.getAttribute('transform'))"
        wait_until(lambda: len(set(document_points.evaluate_all(transforms_script))) > 1)
        point = panel.locator(".trace").nth(1).locator(".point")
        expect(point).to_have_count(1)
        (point.tap if self.page.evaluate("navigator.maxTouchPoints") else point.click)(force=True)

    def focus_by_keyboard(self, locator):
        """Press Tab until the element of ``locator`` has the focus."""
        for _ in range(_MAX_TAB_PRESSES):
            if locator.evaluate("element => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"{locator} has no focus after {_MAX_TAB_PRESSES} presses of Tab")


@contextmanager
def open_client(service):
    """Yield a client with the write key, then delete all models."""
    with Client(service.url, api_key=WRITE_KEY) as client:
        yield client
        for model in client.models():
            client.model(model.name).delete()


@contextmanager
def open_dashboard(browser, url, **context_options):
    """Yield a page, then assert that it had no errors, no cross-origin requests and no key in a URL."""
    with closing(browser.new_context(**context_options)) as context:
        page = DashboardPage(context.new_page(), url)
        yield page
    assert page.errors == [], page.errors
    assert [request for request in page.requested_urls if not request.startswith(f"{url}/")] == []
    assert [request for request in page.requested_urls if "secret" in request] == []
