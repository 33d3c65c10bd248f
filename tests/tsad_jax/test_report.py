"""The report, in headless Chromium."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver

from tsad_jax import Detector
from tsad_jax.report import render

NAME = "<img src=x onerror=window.ran=1></script>"


@pytest.fixture
def browser():
    if not (binary := shutil.which("chromium")) or not (driver := shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1200,900"
    for flag in (flags + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)).split():
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.implicitly_wait(20)
        yield opened


def test_one_row_in_a_million_shows_zooming_works_and_names_stay_text(browser, waves, tmp_path):
    times = pd.date_range("2024-01-01", periods=1_000_000, freq="s")
    frame = pd.DataFrame(waves(len(times), 4), times, [NAME, "b", "c", "d"])
    frame.iloc[654_321, 0] += 30
    found = Detector("pca").fit(frame[:2000]).examine(frame)
    (path := tmp_path / "report.html").write_text(render(NAME, found), encoding="utf-8")
    assert path.stat().st_size < 10e6

    browser.get(path.as_uri())
    plot = browser.find_element("id", "score")
    area = plot.find_element("css selector", ".nsewdrag")
    trace = "return Array.from(arguments[0]._fullData[0].y)"
    assert max(browser.execute_script(trace, plot)) == found.scores[654_321]
    line = plot.find_element("css selector", ".js-line")
    assert line.rect["height"] > 0.8 * area.rect["height"]

    span = "return arguments[0]._fullLayout.xaxis.range"
    before = np.diff(pd.to_datetime(browser.execute_script(span, plot), format="mixed"))
    webdriver.ActionChains(browser).drag_and_drop_by_offset(area, 150, 0).perform()
    assert np.diff(pd.to_datetime(browser.execute_script(span, plot), format="mixed")) < before / 4

    titles = browser.find_elements(
        "css selector", f"#channels-{found.worst(1)[0]} .annotation-text"
    )
    assert NAME in [title.text for title in titles] and browser.title == NAME
    assert browser.execute_script(
        "return [window.ran, performance.getEntriesByType('resource')]"
    ) == [None, []]
    buttons = [
        b.get_attribute("data-title") for b in plot.find_elements("css selector", ".modebar-btn")
    ]
    assert "Zoom" in buttons and not any(
        "share" in b.lower() or "cloud" in b.lower() for b in buttons
    )
    assert not browser.get_log("browser")
