import shutil
from itertools import product

import pytest

from evalkit.reports.output import write_report
from tests.reports.saved import SCRIPT, filmed, result_with, save, save_sweep

pytestmark = pytest.mark.slow

_OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--no-first-run", *_OFFLINE])


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report on these folders, unfolded. It must log no error and ask for no other file."""
    page, file, trouble = browser.new_page(offline=True), tmp_path / "pages" / "report.html", []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith(("data:", file.as_uri())) or trouble.append(request.url))

    def open_report(*folders):
        write_report([str(folder) for folder in folders], file)
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        return page

    yield open_report
    page.close()
    assert not trouble


def test_a_leaderboard_sorts_by_number_and_by_name_both_ways(opened, tmp_path):
    returns = {"step_10": [-30, -10], "step_9": [1000, 1001], "step_100": [9], "step_2": [-3, -2]}
    page = opened(save_sweep(tmp_path / "sweep", [result_with(values, name) for name, values in returns.items()]))
    board = page.locator("table[data-sortable]")

    def order(heading=None):
        if heading:
            board.get_by_role("button", name=heading).click()
        return [int(name[5:]) for name in board.locator("td:first-child").all_inner_texts()]

    assert order() == [9, 100, 2, 10]
    assert order("Mean") == [10, 2, 100, 9]
    assert order("Mean") == [9, 100, 2, 10]
    assert order("Gap") == [10, 2, 100, 9]
    assert order("Job") == [2, 9, 10, 100]
    assert order("95% interval")[-1] == order("95% interval")[-1] == 100, "a missing interval stays last"
    assert board.locator("[aria-sort=descending]").inner_text() == "95% interval"


def test_names_like_markup_show_as_text_in_the_page_and_its_figures(opened, tmp_path):
    names = [SCRIPT, "<img src=x onerror=f()>", r"$\frac{a}$ & _b", '"><b>#24292f {{7*7}}']
    results = [result_with([9 - n, 10 - n], name, warnings=[name]) for n, name in enumerate(names)]
    page = opened(save_sweep(tmp_path / "sweep", results))
    assert page.locator("table[data-sortable] td:first-child").all_inner_texts() == names
    assert set(names[1:]) <= set(page.locator("svg text").all_text_contents())
    assert SCRIPT in page.locator(".verdict").inner_text()
    assert page.locator("script").count() == 1 and page.locator("img, b").count() == 0
    assert opened(tmp_path / "sweep" / "job-0").title() == f"{SCRIPT} on Pendulum-v1"


def test_nothing_scrolls_sideways_and_figures_take_the_ink_of_the_page(opened, played, tmp_path):
    long = save_sweep(tmp_path / "long", [result_with([-123456.7, n], f"{'x' * 200}{n}") for n in range(2)])
    kinds = ("gated", "failed", "sweep", "threshold", "fitness", "robustness", "critic", "suite", "filmed")
    page, inks = opened(long, *(played / kind for kind in kinds)), set()
    overflowing = "[...document.querySelectorAll('html, .table, pre')].filter(e => e.scrollWidth > e.clientWidth)"
    for width, scheme in product((360, 870, 1280), ("light", "dark")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(f"{overflowing}.map(e => e.textContent.slice(0, 80))") == [], width
        ink = page.evaluate("getComputedStyle(document.body).color")
        assert page.evaluate("getComputedStyle(document.querySelector('svg text')).fill") == ink
        inks.add(ink)
    assert len(inks) == 2


def test_videos_play_from_within_the_page_and_a_wrong_one_is_marked(opened, played, tmp_path):
    from PIL import Image

    folder = save(tmp_path / "run", result_with([1, 2], details=filmed("replay.gif", matches=False)))
    Image.new("P", (24, 16)).save(folder / "replay.gif")
    page = opened(played / "filmed", folder)
    page.locator("video").evaluate("video => video.play()")
    assert page.locator("video").evaluate("video => video.videoWidth") == 600
    assert page.locator("img").evaluate("image => image.naturalWidth") == 24
    assert page.locator("figure:has(img) .alert").inner_text().startswith("Not the episode that was scored")
    assert page.locator(".alert").count() == 1
