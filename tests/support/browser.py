"""Actions and assertions on the web page, through Playwright."""

import re
import subprocess
import uuid

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from app.settings import Settings
from app.storage.database import Database
from app.storage.keys import Grant, create_key
from tests.support.environment import PROJECT_ROOT

SAMPLES = PROJECT_ROOT / "samples"
NAME_WITH_MARKUP = "<img src=x onerror=alert(1)> O'Zoë"
PHONE_OPTIONS = {"viewport": {"width": 375, "height": 553}, "has_touch": True, "is_mobile": True}
SCAN_INPUT_LABEL = "Choose photos, scans or PDFs"
EXIF_ORIENTATION_TAG = 0x0112
TIMEOUT_MS = 45_000
BATCH_TIMEOUT_MS = 300_000  # for reading many pages
POLL_INTERVAL_MS = 50


def create_api_key(server, collection=None, may_manage=True):
    """Return a new key for `collection`, by default a new collection that no other test uses."""
    database = Database.from_settings(Settings(home=server.log_path.parent))
    _, key = create_key(database, Grant(collection or uuid.uuid4().hex, may_manage))
    database.engine.dispose()
    return key


def enter_key(page, key):
    page.locator("#key").click()
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")


def click_button(scope, name):
    """Click the button whose accessible name is exactly `name`, inside the page or locator `scope`."""
    scope.get_by_role("button", name=name, exact=True).click()


def submit_dialog(page, button_name, text=None):
    """Type `text` into the open dialog's input if it is given, then click `button_name`."""
    dialog = page.get_by_role("dialog")
    if text is not None:
        dialog.locator("input").fill(text)
    click_button(dialog, button_name)


def download_file(page, button_name):
    """Click `button_name`, and return the path of the file that it downloads."""
    with page.expect_download() as download:
        click_button(page, button_name)
    return download.value.path()


def click_image_point(image, image_width, x, y):
    """Click the pixel (`x`, `y`) of the locator `image`, which is `image_width` wide as it is shown, upright."""
    scale = image.bounding_box()["width"] / image_width
    image.click(position={"x": scale * x, "y": scale * y})


def make_upload(file_name, content):
    """Return an in-memory file for `select_files`."""
    return {"name": file_name, "mimeType": "application/octet-stream", "buffer": content}


def read_upload(path):
    return make_upload(path.name, path.read_bytes())


def select_files(scope, input_label, *uploads):
    scope.get_by_label(input_label).set_input_files(uploads)


def dispatch_file_event(target, event_type, content):
    """Dispatch a "drop" or "paste" event on the locator `target`, with the bytes `content` as its file."""
    script = """(target, [eventType, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], "image.png"));
        const options = {dataTransfer: data, clipboardData: data, bubbles: true};
        target.dispatchEvent(new (eventType === "drop" ? DragEvent : ClipboardEvent)(eventType, options));
    }"""
    target.evaluate(script, [event_type, list(content)])


def drop_directory(page, target, directory):
    """Drop `directory` through the browser's input pipeline, since a script cannot create a directory entry."""
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    data = {"items": [], "files": [str(directory)], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        event = {"type": event_type, "x": box["x"] + 10, "y": box["y"] + 10, "data": data}
        session.send("Input.dispatchDragEvent", event)


def intercept_requests(page, url_regex):
    """Return a list that collects the routes of matching requests. Each is pending until the test handles it."""
    pending_routes = []
    page.route(re.compile(url_regex), lambda route: pending_routes.append(route))
    return pending_routes


def wait_until(page, condition):
    """Poll `condition` while Playwright processes events, or raise TimeoutError after `TIMEOUT_MS`."""
    for _ in range(TIMEOUT_MS // POLL_INTERVAL_MS):
        if condition():
            return
        page.wait_for_timeout(POLL_INTERVAL_MS)
    raise TimeoutError(f"The condition was still false after {TIMEOUT_MS} ms.")


def respond_with_server_error(route):
    route.fulfill(status=500, json={"code": "internal_error", "status": 500, "detail": "The log has the cause."})


def run_copied_curl(page, working_directory):
    """Copy the page's curl command, run it in a shell with an empty environment, and return its standard output."""
    page.get_by_text("Repeat this with curl").click()
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    command = page.evaluate("navigator.clipboard.readText()")
    process = subprocess.run(
        ["sh"], input=command, cwd=working_directory, env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True
    )
    return process.stdout


def assert_accessible(page):
    """Assert that axe-core reports no serious or critical violation, and that the page has no horizontal overflow."""
    serious_violations = [
        (violation["id"], violation["nodes"][0]["html"])
        for violation in Axe().run(page).response["violations"]
        if violation["impact"] in ("serious", "critical")
    ]
    assert serious_violations == []
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
