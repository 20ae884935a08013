import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from helpers.support import ROOT, command, computed

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.outside
def test_the_pretraining_guide_runs(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names, summaries = {}, []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/pretraining.md").read_text(), re.DOTALL):
        if language == "yaml":
            assert yaml.safe_load(code) == yaml.safe_load((ROOT / "examples/mixture/job.yaml").read_text())
        elif language == "python":
            exec(code, names)
        else:
            for _, *words in map(shlex.split, code.replace("\\\n", "").splitlines()):
                done = command(*words, *(["--runner", "inline", "--json"] if words[0] == "corpus" else []))
                assert done.returncode == 0, done.stderr
                summaries += [json.loads(done.stdout)] if words[0] == "corpus" else []
    assert summaries[0]["counts"]["dropped"] == {
        "language": 1,
        "gopher_repetition": 1,
        "gopher_quality": 1,
        "near_duplicate": 1,
    }
    cleaned = Path("demo-output/pages/corpus.jsonl").read_text()
    assert "email@example.com" in cleaned
    assert not re.search("cookies|Shop|tours@", cleaned)
    assert ["tokenize" in computed(summary) for summary in summaries[1:]] == [True, False, False]
    assert names["train"][-1] == names["val"][-1] == 50256
    assert 10 < names["loss"].item() < 12
    traced = re.findall(r"tokens \d+-\d+ +(\S+), line (\d+)", done.stdout)
    lines = [Path(path).read_text().splitlines()[int(number) - 1] for path, number in traced]
    texts = [json.loads(line)["text"] if line.startswith("{") else line for line in lines]
    assert len(texts) > 1
    assert all(text[:20] in done.stdout for text in texts)
