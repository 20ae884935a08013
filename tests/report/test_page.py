import json
import re
from base64 import b64decode
from html import unescape
from xml.etree.ElementTree import fromstring

import pytest
from markdown_it import MarkdownIt

from helpers.browser import open_page
from helpers.jobs import FLOWS, make_job, run_inline
from helpers.support import summary_of, write_lines
from shardmill.options.corpus import CorpusOptions
from shardmill.report.markdown import as_markdown
from shardmill.report.page import as_html

# The texts of each drawing that leave its frame or run into one another.
CLASHES = """[...document.querySelectorAll("svg")].flatMap(svg => {
    const frame = svg.getBoundingClientRect(), texts = [...svg.querySelectorAll("text")];
    const boxes = texts.map(text => text.getBoundingClientRect());
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
    return texts.filter((_, i) => boxes[i].left < frame.left - 1 || boxes[i].right > frame.right + 1
        || boxes.some((box, j) => j != i && meet(box, boxes[i]))).map(text => [svg.ariaLabel, text.textContent]);
})"""


def headings(page):
    return re.findall(r"<h2[^>]*>(.*?)</h2>", page)


@pytest.mark.parametrize("flow", FLOWS)
def test_each_flow_publishes_its_findings_plots_options_and_versions(flow, tmp_path):
    summary = run_inline(flow, make_job(flow, tmp_path / "in"), tmp_path / "out", shard_size="1MB")
    page, manifest = ((tmp_path / "out" / name).read_text() for name in ("report.html", "manifest.json"))
    manifest = json.loads(manifest)
    listed = re.findall("<li>(.*?)</li>", re.sub("</?code>", "", page))
    assert list(map(unescape, listed)) == summary["warnings"]
    assert f"<small>kept</small><b>{summary['counts']['kept']:,}</b>" in page
    assert page.count("<svg") >= 2
    assert "No values" not in page
    assert set(re.findall("<dt>(.*?)</dt>", page)) >= {*manifest["options"], *manifest["versions"]}
    assert page.index("<dt>shard_size") < page.index("at their default values") < page.index("<dt>overwrite")


def test_findings_come_first_and_are_not_repeated_as_warnings(marked_up):
    summary, plots, record = marked_up
    page = as_html(summary, plots, record, CorpusOptions).decode()
    assert headings(page)[:4] == [
        "1 finding, 1 other warning, 1 of 3 records dropped",
        "Other warnings",
        "Counts",
        "Plots",
    ]
    assert page.count("<li>") == 2
    nothing = {"findings": [], "warnings": [], "details": {}, "counts": {"read": 2, "kept": 2, "dropped": {}}}
    clean = as_html(summary | nothing, [], record, CorpusOptions).decode()
    assert headings(clean) == ["No findings", "Counts", "Options", "Steps", "Versions"]
    many = [f"finding {number}" for number in range(40)]
    assert (
        re.findall("<li>(.*?)</li>", as_html(summary | {"findings": many}, [], record, CorpusOptions).decode())[:40]
        == many
    )


def test_markup_stays_text_in_the_artifact_and_its_images(marked_up, markup):
    parser = MarkdownIt("commonmark").enable("table")
    parser.validateLink = lambda _: True
    tokens = [child for token in parser.parse(as_markdown(*marked_up[:2])) for child in token.children or []]
    assert {token.type for token in tokens} == {"text", "image", "softbreak"}
    assert f"finding {markup}" in [token.content for token in tokens]
    images = [fromstring(b64decode(each.attrs["src"].partition(",")[2])) for each in tokens if each.type == "image"]
    assert len(images) == 2
    tags = {element.tag.rpartition("}")[2] for image in images for element in image.iter()}
    assert tags == {"svg", "g", "rect", "line", "text", "title"}


@pytest.mark.outside
def test_in_chromium_markup_stays_text_and_no_request_leaves_the_page(marked_up, markup, tmp_path):
    made = tmp_path / "made.html"
    made.write_bytes(as_html(*marked_up, CorpusOptions))
    source = write_lines(tmp_path / "<img src=a.png>.txt", ["twice"] * 2)
    summary_of("corpus", "--input", source, "--tokenizer", "bytes", "--output", tmp_path / "out", "--runner", "inline")
    with open_page() as page:
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        # What the page's own policy blocks is no request, but is logged.
        page.on("console", lambda message: complaints.append(message.text))
        for path, text in (made, markup), (tmp_path / "out/report.html", source.name):
            requests.clear()
            page.goto(path.as_uri(), wait_until="networkidle")
            assert (requests, complaints) == ([path.as_uri()], [])
            assert page.locator("script, img, a").count() == 0
            assert text in page.locator(".findings li").inner_text()
            assert page.locator("figure svg").count() == 2


@pytest.mark.outside
def test_in_chromium_odd_data_fits_a_narrow_and_a_wide_window(marked_up, odd_plots, tmp_path):
    summary, _, record = marked_up
    (tmp_path / "odd.html").write_bytes(as_html(summary | {"output": "x" * 300}, odd_plots, record, CorpusOptions))
    with open_page() as page:
        page.goto((tmp_path / "odd.html").as_uri())
        for width in 320, 1280:
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate(CLASHES) == []
