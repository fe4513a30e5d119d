import shutil
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.page_objects import AuthenticatedService, open_client, open_dashboard
from tests.support.programs import require

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def authenticated_service(tmp_path_factory):
    with closing(AuthenticatedService(tmp_path_factory.mktemp("dashboard") / "data")) as service:
        service.start("worker")
        service.start_api_server()
        yield service


@pytest.fixture
def client(authenticated_service):
    with open_client(authenticated_service) as api_client:
        yield api_client


# Playwright keeps an event loop running on this thread, which must end before other modules' tests.
@pytest.fixture(scope="module")
def browser():
    # The full browser takes several seconds of CPU time to open each window, even without a display.
    chromium_path = shutil.which("chromium-headless-shell") or require("chromium", "dashboard")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium_path)) as chromium,
    ):
        yield chromium


@pytest.fixture
def dashboard(browser, authenticated_service, client):
    with open_dashboard(browser, authenticated_service.url) as page:
        yield page
