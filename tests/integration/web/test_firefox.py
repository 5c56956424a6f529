"""Each screen's main workflow in Firefox. Playwright cannot drive Debian's build, so these tests use Selenium."""

import shutil

import pytest
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.support.browser import SAMPLES, create_api_key


@pytest.fixture(scope="module")
def firefox(keyed_server):
    browser_path = shutil.which("firefox-esr")
    driver_path = shutil.which("geckodriver")
    if not (browser_path and driver_path):
        pytest.skip("firefox-esr or geckodriver is not on the PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = browser_path
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(driver_path)) as driver:
        driver.get(keyed_server.url)
        wait_for_element(driver, "//button[@id='key']").click()
        wait_for_element(driver, "//dialog//input").send_keys(create_api_key(keyed_server), Keys.ENTER)
        wait_for_element(driver, "//button[contains(., 'manages')]")
        yield driver


def wait_for_element(driver, xpath):
    wait = WebDriverWait(driver, timeout=60, poll_frequency=0.1, ignored_exceptions=[StaleElementReferenceException])
    return wait.until(lambda _: driver.find_element("xpath", xpath))


def select_files(driver, input_label, *paths, scope_xpath=""):
    file_input = wait_for_element(driver, f"{scope_xpath}//label[contains(., '{input_label}')]/input")
    file_input.send_keys("\n".join(map(str, paths)))


def test_scan_and_drawing_are_recognized(firefox, keyed_server):
    firefox.get(f"{keyed_server.url}/#read")
    select_files(firefox, "Choose photos, scans", SAMPLES / "number.png")
    wait_for_element(firefox, "//div[@role='gridcell'][.='2027']").click()
    wait_for_element(firefox, "//input[@id='cell-input']").send_keys("2028", Keys.ENTER)
    wait_for_element(firefox, "//div[@role='gridcell'][.='2028']")
    firefox.refresh()
    wait_for_element(firefox, "//div[@role='gridcell'][.='2028']")
    wait_for_element(firefox, "//a[.='Draw']").click()
    canvas = wait_for_element(firefox, "//canvas[@class='drawing-pad']")
    actions = webdriver.ActionChains(firefox).move_to_element_with_offset(canvas, -60, -90)
    actions.click_and_hold().move_by_offset(120, 0).move_by_offset(-70, 180).release().perform()
    wait_for_element(firefox, "//p[@class='headline'][.='7']")


def test_few_shot_model_classifies_its_example(firefox, keyed_server):
    firefox.get(f"{keyed_server.url}/#photos/teach/two")
    for name in ("beach", "table"):
        wait_for_element(firefox, "//label[contains(., 'A new class')]/input").send_keys(name, Keys.ENTER)
        select_files(firefox, "Add photos", SAMPLES / f"{name}.jpg", scope_xpath=f"//section[@aria-label='{name}']")
        wait_for_element(firefox, f"//img[@alt='An example of {name}']")
    wait_for_element(firefox, "//a[.='Try it on a photo']").click()
    wait_for_element(firefox, "//ul[@class='chips']")
    select_files(firefox, "Choose a photo", SAMPLES / "table.jpg")
    assert wait_for_element(firefox, "//div[@class='scores']/bdi").text == "table"


def test_named_library_group_is_identified(firefox, keyed_server, lfw_photos):
    firefox.get(f"{keyed_server.url}/#people/library")
    select_files(firefox, "Choose photos", *lfw_photos[0][:4])
    wait_for_element(firefox, "//input[@aria-label='Who is this?']").send_keys("Ann", Keys.ENTER)
    wait_for_element(firefox, "//a[.='Ann']")
    wait_for_element(firefox, "//a[.='Identify and enrol']").click()
    select_files(firefox, "Choose a photo,", lfw_photos[0][0])
    assert wait_for_element(firefox, "//ul[@class='matches']//h2").text == "Ann"
