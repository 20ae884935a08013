import json
import re
from base64 import b64decode
from html import unescape
from xml.etree.ElementTree import fromstring

import pytest
from markdown_it import MarkdownIt

from helpers.browser import open_page
from helpers.jobs import FLOWS, make_job, run_inline
from helpers.support import BERT, ROOT, summary_of, write_lines
from shardmill.options.corpus import CorpusOptions
from shardmill.report import drops
from shardmill.report.drops import drops_of
from shardmill.report.page import as_html, as_markdown
from shardmill.report.summary import NOT_LOST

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
    assert headings(clean) == ["No findings", "Counts", "Options", "Stages", "Versions"]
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


def drop_sections(folder, name="report.html"):
    """For each reason, the texts of its section."""
    sections = re.findall(r'<section class="card drop">(.*?)</section>', (folder / name).read_text(), re.DOTALL)
    texts = [[unescape(text) for text in re.split("<[^>]+>", section) if text.strip()] for section in sections]
    return {title.partition(":")[0]: " ".join(rest).replace(f"{folder.parent}/", "") for title, *rest in texts}


def test_each_reason_is_explained_with_its_first_records_and_its_list(tmp_path, markup):
    lines = [json.dumps({"text": text}) for text in ["a secret", markup, "", *[markup] * 4, "mail me@home", "mail x"]]
    job = {"input": write_lines(tmp_path / "in.jsonl", [*lines, '{"text": cut']), "tokenizer": "bytes", "dedup": True}
    summary = run_inline("corpus", job, tmp_path / "out", on_error="skip", shard_size=200)
    sections = drop_sections(tmp_path / "out")
    assert summary["listings"] == [f"dropped_{reason}.tsv" for reason in sections]
    assert "in.jsonl, line 3 Full list:  dropped_empty.tsv" in sections["empty"]
    assert 'in.jsonl, line 10 {"text": cut' in sections["malformed"]
    assert re.findall(rf"line (\d) {re.escape(markup[:160])}", sections["duplicate"]) == ["4", "5", "6"]
    assert sections["duplicate"].startswith("Drops a record if an earlier one has exactly the same text")

    def hide(text):
        return "secret" not in text and text.replace("me@home", "x")

    run_inline("corpus", job, tmp_path / "out", on_error="skip", filter=hide)
    assert "line 1 Full list:  dropped_filtered.tsv" in drop_sections(tmp_path / "out")["filtered"]
    assert not re.search("a secret|me@home|: cut", (tmp_path / "out/report.html").read_text())


def test_a_dropped_pair_is_shown_with_both_sides(tmp_path):
    job = {"input_pairs": write_lines(tmp_path / "in.tsv", ["Yes.\tJa."] * 2), "model_name": BERT, "dedup": True}
    run_inline("tlm", job, tmp_path / "out")
    assert "in.tsv, line 2 Yes. → Ja." in drop_sections(tmp_path / "out")["duplicate"]


@pytest.mark.outside
def test_in_chromium_the_lists_are_linked_and_long_source_names_leave_the_figures_in_view(tmp_path):
    sources = {f"{name}-" * 30: write_lines(tmp_path / f"{name}.txt", ["one", "one", name]) for name in ("web", "code")}
    run_inline("corpus", {"sources": sources, "tokenizer": "bytes"}, tmp_path / "out", dedup=True, prefix="a #1_")
    with open_page(width=360) as page:
        page.goto((tmp_path / "out/a #1_report.html").as_uri())
        assert page.evaluate("document.querySelector('td:last-child').getBoundingClientRect().right") < 360
        assert (
            page.evaluate("document.querySelector('a').href") == (tmp_path / "out/a #1_dropped_duplicate.tsv").as_uri()
        )


def test_every_reason_that_the_source_names_is_explained():
    source = "".join(path.read_text() for path in (ROOT / "src/shardmill").rglob("*.py"))
    named = set(re.findall(r'(?:BrokenRecord|BrokenConversationError|\bFault)\(\s*"(\w+)"', source))
    assert len(named) > 20
    reasons = named | {*drops.FILTERS, *NOT_LOST}
    assert [drop.reason for drop in drops_of(dict.fromkeys(reasons, 1), {}, {}, {}) if not drop.meaning] == []
