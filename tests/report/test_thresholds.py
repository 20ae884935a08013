"""The report shows the funnel, and records from either side of each threshold."""

import pytest

from helpers.browser import open_page
from helpers.text_runs import clean, write_records


@pytest.mark.outside
@pytest.mark.parametrize("width", [1280, 360])
def test_thresholds_in_a_browser(tmp_path, monkeypatch, width):
    monkeypatch.chdir(tmp_path)
    texts = [f"<b>me@private.example</b>{' word' * count}" for count in range(30)]
    source = write_records("in.jsonl", [{"text": text} for text in texts])
    clean(source, steps=["length,min_words=10", "pii"], shard_size="300B")
    with open_page(width) as page:
        page.goto((tmp_path / "out/report.html").as_uri())
        within, beyond = (page.locator(".threshold > div").nth(side).inner_text() for side in (0, 1))
        assert "10 at" in within
        assert "in.jsonl, line 10" in within
        assert "9 at" in beyond
        assert f"<b>email@example.com</b>{' word' * 8}" in beyond
        assert "private" not in page.content()
        records, sizes = (
            page.locator("figure", has_text=f"{what} left after").text_content() for what in ("Records", "Text")
        )
        assert "21" in records
        assert f"{sum(map(len, texts[9:])):,}" in sizes
        assert page.evaluate("document.documentElement.scrollWidth") <= width
