"""One real `shardmill serve`, used through its UI in Chromium and through its API."""

import base64
import json
import re
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
import yaml
from playwright.sync_api import expect

from helpers.browser import open_page
from helpers.jobs import make_job, run_inline, to
from helpers.processes import Family, start_command
from helpers.support import BERT, command, computed, data_files, sentences, wait_for, write_lines
from shardmill.errors import InputError
from shardmill.options import FLOWS
from shardmill.options.declare import declared

pytestmark = pytest.mark.outside

PAIRS = {"input_src": "pairs/a.txt", "input_trg": "pairs/b.txt", "model_name": BERT, "shard_size": "32kB"}
WORDS = {"input": "words", "tokenizer": "bytes", "shard_size": "4kB", "workers": 1}
# Thousands of tasks, so that a test can act while it runs.
ENDLESS = WORDS | {"input": "endless.txt", "output": "endless", "shard_size": "100B"}
# More than the 512 KiB that Prefect stores by default.
MANY = [f"words/{'./' * 400}1.txt"] * 700
MIXED = {"sources": {"a": "pairs/a.txt", "b": "pairs/b.txt"}, "weights": {"a": 1, "b": 1}, "shuffle": True}
JOBS = [
    {"name": "mixed", "flow": "corpus", "options": MIXED | {"tokenizer": "bytes", "output": "mixed", "workers": 1}},
    {"name": "pairs", "flow": "tlm", "options": {"config": "pairs.yaml", "output": "pairs-out", "workers": 1}},
    # A sixth field gives the seconds.
    {"name": "often", "flow": "corpus", "cron": "* * * * * */4", "options": WORDS | {"output": "words-out"}},
    {"name": "off", "flow": "corpus", "cron": "0 0 1 1 *", "options": WORDS | {"output": "off-out"}},
    {"name": "many", "flow": "corpus", "options": WORDS | {"input": MANY, "output": "many-out", "runner": "inline"}},
    {"name": "endless", "flow": "corpus", "options": ENDLESS},
]


class Service:
    def __init__(self, folder):
        self.folder, self.process = folder, None
        self.environment = {"SHARDMILL_SERVE_RECORDS": str(folder / "records")}

    def start(self):
        self.log = self.folder / "serve.log"
        arguments = ["serve", self.folder / "jobs.yaml", "--port", 0, "--state_dir", self.folder / "state"]
        with self.log.open("wb") as stream:
            program = [sys.executable, "-m", "flows", *arguments]
            self.process = Family(program, self.environment, stdout=stream, stderr=stream)
        wait_for(lambda: "Serving." in self.log.read_text() or self.process.poll() is not None, 240)
        assert self.process.poll() is None, self.log.read_text()
        self.url = re.search(r"Prefect UI: (\S+)", self.log.read_text())[1]
        self.password = Path(re.search(r"Log in with .* cat (\S+)", self.log.read_text())[1]).read_text().strip()
        self.client = {"auth": tuple(self.password.split(":")), "trust_env": False, "timeout": 60}
        self.post(f"/deployments/{self.deployment('corpus/often')}/pause_deployment")

    def get(self, path, **settings):
        return httpx.get(f"{self.url}/api{path}", **self.client, **settings)

    def post(self, path, **body):
        return httpx.post(f"{self.url}/api{path}", json=body, **self.client).raise_for_status()

    def deployment(self, name):
        return self.get(f"/deployments/name/{name}").json()["id"]

    def submit(self, name, **parameters):
        plain = json.loads(json.dumps(parameters, default=str))
        return self.post(f"/deployments/{self.deployment(name)}/create_flow_run", parameters=plain).json()["id"]

    def of_run(self, run, kind):
        return self.post(f"/{kind}/filter", flow_runs={"id": {"any_": [run]}}).json()

    def ending(self, run):
        def final():
            state = self.get(f"/flow_runs/{run}").json()["state"]
            return state["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state

        state = wait_for(final, 240, 0.5)
        return state["name"], state["message"]

    def endless_run(self):
        run = self.submit("corpus/endless")
        wait_for(lambda: self.of_run(run, "task_runs"), 240, 0.5)
        return run

    def running(self, module):
        with suppress(psutil.NoSuchProcess):
            return any(module in " ".join(each.cmdline()) for each in self.process.members())
        return self.running(module)

    def manifest(self, output):
        return json.loads((self.folder / output / "manifest.json").read_text())


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    make_job("tlm", folder / "pairs")
    write_lines(folder / "words/1.txt", sentences(100, 1))
    write_lines(folder / "endless.txt", sentences(10_000, 2))
    write_lines(folder / "tasks.py", ["raise SystemExit('a file of the user was imported')"])
    (folder / "pairs.yaml").write_text(yaml.safe_dump(PAIRS | {"max_pos": 8, "directions": "forward"}))
    (folder / "jobs.yaml").write_text(yaml.safe_dump({"folder": ".", "jobs": JOBS}))
    service = Service(folder)
    yield service
    service.process.__exit__(None, None, None)


@pytest.fixture
def service(shared_service):
    if not shared_service.process or shared_service.process.poll() is not None:
        shared_service.start()
    return shared_service


@pytest.fixture
def page(service):
    with open_page() as page:
        page.goto(service.url)
        page.get_by_placeholder("admin:pass").fill(service.password)
        page.get_by_role("button", name="Login").click()
        page.get_by_role("link", name="Deployments").wait_for()
        yield page


def open_form(page, service, name):
    page.goto(f"{service.url}/v2/deployments/deployment/{service.deployment(name)}/run")
    page.get_by_label("shard_size").wait_for()


def submit_form(page):
    # The form takes in the last keystroke a moment later.
    page.wait_for_timeout(1000)
    with page.expect_response("**/create_flow_run") as response:
        page.get_by_role("button", name="Submit").click()
    assert response.value.ok, response.value.text()
    return response.value.json()["id"]


def control(page, option):
    """The part of the form that belongs to an option."""
    label = f"label[normalize-space()='{option}' or starts-with(., '{option} ')]"
    return page.locator(f"xpath=//{label}/ancestor::div[.//*[@role='tablist' or @role='combobox'] or .//textarea][1]")


def open_run(page, service, run, tab):
    page.goto(f"{service.url}/v2/runs/flow-run/{run}")
    page.get_by_role("tab", name=tab, exact=True).click()


def test_each_form_shows_every_option_with_help_type_and_default(service, page):
    for flow, options in FLOWS.items():
        open_form(page, service, f"{flow}/manual")
        text = page.get_by_role("tabpanel", name="Form").inner_text()
        for option in declared(options).values():
            assert re.search(rf"(?m)^{option.name}\b.*\s+{re.escape(option.help)} \(\w+; (default|required)", text)
            assert (f"\n{option.name} (Optional)\n" in f"\n{text}") != option.required
        assert "(Integer; default: 0)" in text
        assert page.get_by_role("spinbutton", name="workers").input_value() == ""
        assert control(page, "overwrite").get_by_role("tab", selected=True).inner_text() == "not set"


def test_a_run_from_the_form_overrides_one_option_and_shows_its_work(service, page, tmp_path):
    open_form(page, service, "tlm/pairs")
    assert page.get_by_label("max_pos").input_value() == "8"
    # Back to its default, which must win over the job's config file.
    page.get_by_label("max_pos").fill("256")
    run = submit_form(page)
    assert service.ending(run) == ("Completed", None)
    run_inline("tlm", make_job("tlm", tmp_path), tmp_path / "out", directions="forward")
    assert data_files(service.folder / "pairs-out") == data_files(tmp_path / "out") != {}

    def edges():
        nodes = dict(service.get(f"/flow_runs/{run}/graph-v2").json()["nodes"])
        stage = {key: node["label"].split()[0] for key, node in nodes.items()}
        return {(stage.get(up["id"]), stage[key]) for key, node in nodes.items() for up in node["parents"]}

    chain = {("tokenize", "pair"), ("pair", "truncate"), ("scatter", "binarize"), ("binarize", "index")}
    wait_for(lambda: edges() >= chain, 60, 0.5)
    assert {each["data"] for each in service.of_run(run, "artifacts") if each["type"] == "progress"} == {100}
    open_run(page, service, run, "Logs")
    page.locator("canvas").wait_for()
    page.get_by_text(re.compile(r"tokenize 1 of \d: 1 computed")).wait_for()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("index: 1 of 1").wait_for()
    assert len(service.of_run(run, "artifacts")) == 2
    page.get_by_role("heading", name="summary", exact=True).click()
    page.get_by_role("cell", name="read 400, kept 400").wait_for()
    page.get_by_role("heading", name="Findings", exact=True).wait_for()
    plot = page.get_by_role("img", name="Sentence lengths, source")
    assert plot.evaluate("image => image.decode().then(() => image.naturalWidth)") > 400


def test_a_mixture_runs_from_the_form_and_from_mappings(service, page):
    def shares():
        return [round(source["share"], 2) for source in service.manifest("mixed")["details"]["sources"].values()]

    open_form(page, service, "corpus/mixed")
    page.get_by_text("a=1", exact=True).or_(page.locator("input[value='a=1']")).fill("a=3")
    run = submit_form(page)
    assert (service.ending(run), shares()) == (("Completed", None), [0.75, 0.25])
    open_run(page, service, run, "Artifacts")
    page.get_by_role("heading", name="summary", exact=True).click()
    page.get_by_role("columnheader", name="passes").wait_for()
    open_form(page, service, "corpus/mixed")
    control(page, "weights").get_by_role("tab", name="JSON mapping").click()
    control(page, "weights").get_by_role("textbox").fill('{"a": 1, "b": 9}')
    assert (service.ending(submit_form(page)), shares()) == (("Completed", None), [0.1, 0.9])
    run = service.submit("corpus/mixed", sources=MIXED["sources"], weights={"a": 1, "b": 4})
    assert (service.ending(run), shares()) == (("Completed", None), [0.2, 0.8])


def test_bad_input_is_a_failed_run_with_the_message_of_a_local_run(service, page, tmp_path):
    bad = tmp_path / "bad.txt"
    bad.write_bytes(b"fine\ncaf\xe9\n")
    with pytest.raises(InputError, match="line 2") as local:
        run_inline("corpus", {"input": bad, "tokenizer": "bytes"}, tmp_path / "local")
    open_form(page, service, "corpus/manual")
    page.get_by_role("button", name="Add item").first.click()
    page.get_by_role("tabpanel", name="Form").get_by_role("textbox").first.fill(f" {bad}\n")
    page.get_by_label(re.compile("^output")).fill(str(tmp_path / "out"))
    page.get_by_label("tokenizer").fill("bytes")
    run = submit_form(page)
    assert service.ending(run) == ("Failed", str(local.value))
    # The runner's own last word comes once the run's process has ended.
    wait_for(lambda: not service.running("prefect.engine"), 60, 0.5)
    page.goto(f"{service.url}/v2/runs/flow-run/{run}")
    expect(page.get_by_text("· bad.txt, line 2: byte 0xe9 is not UTF-8").first).to_be_in_viewport(timeout=120_000)
    page.get_by_text(str(local.value)).first.wait_for()
    assert "Traceback" not in page.get_by_role("log").inner_text() + service.log.read_text()


def test_requests_that_a_browser_abandons_leave_no_error_in_the_log(service):
    address = httpx.URL(service.url)
    deployment = service.deployment("corpus/manual")
    logged = len(service.log.read_text())
    for path, body in ("/flow_runs/filter", "{}"), (f"/deployments/{deployment}/create_flow_run", "{"):
        headers = {
            "host": address.netloc.decode(),
            "authorization": f"Basic {base64.b64encode(service.password.encode()).decode()}",
            "referer": f"{service.url}/v2/deployments/deployment/{deployment}/run",
            "content-length": 2,
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        for sent in "", body:
            with socket.create_connection((address.host, address.port)) as connection:
                connection.sendall(f"POST /api{path} HTTP/1.1\r\n{head}\r\n{sent}".encode())
    # A whole run, so that the server has long dealt with them.
    assert service.ending(service.submit("corpus/mixed", runner="inline")) == ("Completed", None)
    assert "ERROR" not in service.log.read_text()[logged:]


def test_a_config_file_fills_only_what_the_form_leaves_blank(service, page):
    in_file = WORDS | {"output": "whole-out", "runner": "inline", "seed": 5, "dedup": True, "overwrite": True}
    (service.folder / "whole.yaml").write_text(yaml.safe_dump(in_file))
    open_form(page, service, "corpus/manual")
    page.get_by_role("button", name="Add item").last.click()
    page.locator("xpath=//label[starts-with(., 'config')]/following::textarea[1]").fill("whole.yaml\n")
    # These two are set to their defaults, which must win over the file.
    page.get_by_label("shard_size").fill("32MB")
    for switch in "dedup", "append_eod":
        control(page, switch).get_by_role("tab", name="set", exact=True).click()
        expect(control(page, switch).get_by_role("switch")).to_be_checked()
        control(page, switch).get_by_role("switch").click()
    control(page, "shuffle").get_by_role("tab", name="set", exact=True).click()
    run = submit_form(page)
    assert service.ending(run) == ("Completed", None)
    used = service.manifest("whole-out")["options"]
    expected = {
        "shard_size": "32MB",
        "seed": 5,
        "dedup": False,
        "overwrite": True,
        "append_eod": False,
        "shuffle": True,
    }
    assert {name: used[name] for name in expected} == expected
    recorded = service.get(f"/flow_runs/{run}").json()["parameters"]
    assert {name for name, value in recorded.items() if value not in (None, "", [], used[name])} == {"config"}
    open_run(page, service, run, "Logs")
    page.get_by_text("seed: 5").wait_for()


def test_a_box_that_is_emptied_no_longer_counts(service, page):
    open_form(page, service, "tlm/pairs")
    for option in "max_pos", "shard_size":
        page.get_by_label(option).fill("")
    assert service.ending(submit_form(page)) == ("Completed", None)
    used = service.manifest("pairs-out")["options"]
    assert (used["max_pos"], used["shard_size"], used["directions"]) == (256, "32MB", "forward")


def test_a_job_may_list_more_paths_than_prefect_stores_by_default(service):
    assert service.ending(service.submit("corpus/many")) == ("Completed", None)


def test_a_job_never_overlaps_itself_and_cancelling_ends_its_workers(service, page):
    run = service.endless_run()
    assert service.ending(service.submit("corpus/endless")) == ("Cancelled", "Deployment concurrency limit reached.")
    assert service.running("runtime.pool")
    page.goto(f"{service.url}/v2/runs/flow-run/{run}")
    page.get_by_role("button", name="Open menu").click()
    page.get_by_role("menuitem", name="Cancel").click()
    page.get_by_role("button", name="Cancel Flow Run").click()
    assert service.ending(run)[0] == "Cancelled"
    wait_for(lambda: not service.running("runtime.pool"), 30, 0.5)
    assert not (service.folder / "endless/manifest.json").exists()


def test_a_schedule_fires_and_computes_nothing_over_an_unchanged_folder(service, page):
    deployment = service.deployment("corpus/often")

    def completed():
        runs = {"deployment_id": {"any_": [deployment]}, "state": {"type": {"any_": ["COMPLETED"]}}}
        return service.post("/flow_runs/filter", flow_runs=runs, sort="START_TIME_ASC").json()

    service.post(f"/deployments/{deployment}/resume_deployment")
    try:
        first, second, *_ = wait_for(lambda: len(runs := completed()) > 1 and runs, 300, 1)
    finally:
        service.post(f"/deployments/{deployment}/pause_deployment")
    assert second["auto_scheduled"]
    assert first["end_time"] < second["start_time"]
    manifest = service.manifest("words-out")
    assert (manifest["counts"]["kept"], computed(manifest)) == (100, {})
    wait_for(lambda: {task["state_name"] for task in service.of_run(second["id"], "task_runs")} == {"Cached"}, 60, 1)
    open_run(page, service, second["id"], "Task Runs")
    page.get_by_role("tabpanel").get_by_text("Cached", exact=True).first.wait_for()


@pytest.mark.parametrize("flow", FLOWS)
def test_a_served_run_over_a_grown_input_reads_only_the_new_shards(service, flow, tmp_path):
    job = make_job(flow, tmp_path / "in")
    if flow == "asm":
        run_inline(flow, job, tmp_path / "trained")
        job["tokenizer"] = tmp_path / "trained/asm_tokens.json"
    stage = "parse" if flow == "atoms" else "tokenize"
    before = run_inline(flow, job, tmp_path / "out")
    make_job(flow, tmp_path / "more", seed=1)
    grown = [path for path in (tmp_path / "in").iterdir() if not path.name.startswith("valid")]
    for path in grown:
        path.write_bytes(path.read_bytes() + (tmp_path / "more" / path.name).read_bytes())
    lists = {name: [job[name]] for name, option in declared(FLOWS[flow]).items() if option.is_list and name in job}
    run = service.submit(f"{flow}/manual", **job | lists | to(flow, tmp_path / "out"), runner="inline")
    assert service.ending(run) == ("Completed", None)
    after = service.manifest(tmp_path / "out")
    assert after["counts"]["read"] > before["counts"]["read"]
    # Only the shard at the old end of each file is cut anew.
    assert after["stages"][stage]["cached"] >= sum(before["stages"][stage].values()) - len(grown) > 0


def terminal_run(service, folder, lines, *more):
    write_lines(folder / "in.txt", lines)
    arguments = ["--input", folder / "in.txt", "--tokenizer", "bytes", "--output", folder / "tokens", *more]
    return start_command("corpus", *arguments, env=service.environment)


def link_of(process):
    return re.fullmatch(r"Follow this run at (\S+/v2/runs/flow-run/(\S+))\n", process.stderr.readline()).groups()


def test_a_terminal_run_reports_to_it_and_prints_the_link(service, page, tmp_path):
    with terminal_run(service, tmp_path, ["one", "two"]) as process:
        link, run = link_of(process)
        assert process.wait(200) == 0
    assert service.ending(run) == ("Completed", None)
    page.goto(link)
    page.get_by_text(re.compile("corpus to .*tokens")).first.wait_for()
    page.get_by_text(re.compile("tokenize 1 of 1: 1 computed")).first.wait_for()
    page.get_by_text("Switch to V1 UI").wait_for()


def test_an_inline_run_appears_and_its_findings_show_in_the_list(service, page, tmp_path):
    with terminal_run(service, tmp_path, ["the same"] * 50, "--runner", "inline") as process:
        _, run = link_of(process)
        assert process.wait(200) == 0
    assert service.ending(run) == ("Completed", None)
    assert set(service.get(f"/flow_runs/{run}").json()["tags"]) == {"terminal", "findings"}
    page.goto(f"{service.url}/v2/runs")
    page.get_by_role("link", name=re.compile("corpus to .*tokens · 1 finding$")).wait_for()


def test_a_terminal_run_with_a_missing_file_appears_as_failed(service, tmp_path):
    arguments = ["--input", "absent.txt", "--tokenizer", "bytes", "--output", "out"]
    done = command("corpus", *arguments, env=service.environment, cwd=tmp_path)
    link, error = done.stderr.splitlines()
    assert (done.returncode, error) == (2, "Error: absent.txt: no such file or folder.")
    assert service.ending(link.rpartition("/")[2]) == ("Failed", error.removeprefix("Error: "))


def test_a_killed_terminal_run_is_shown_as_crashed(service, tmp_path):
    with terminal_run(service, tmp_path, sentences(3000, 0), "--shard_size", "100B", "--workers", 1) as process:
        _, run = link_of(process)
        wait_for(lambda: service.of_run(run, "task_runs"), 240, 0.5)
        process.kill()
        assert service.ending(run)[0] == "Crashed"


def test_losing_the_server_costs_a_terminal_run_one_warning_and_its_end_is_shown_later(service, tmp_path):
    with terminal_run(service, tmp_path, sentences(200, 0), "--shard_size", "100B", "--workers", 1) as process:
        _, run = link_of(process)
        wait_for(lambda: service.of_run(run, "task_runs"), 240, 0.1)
        # The run must not finish before the server has gone.
        process.suspend()
        service.process.terminate()
        service.process.wait(60)
        process.resume()
        said = [line for line in process.stderr.read().splitlines() if not re.fullmatch(r"\w+: \d+/\d+", line)]
        assert process.wait(200) == 0
    assert said == ["Warning: `shardmill serve` has stopped answering, so its page for this run is incomplete."]
    service.start()
    assert service.ending(run)[0] == "Completed"


def test_the_server_needs_a_password_that_only_its_owner_can_read(service):
    url = f"{service.url}/api/deployments/{service.deployment('corpus/manual')}/create_flow_run"
    for auth in None, ("admin", "wrong"):
        assert httpx.post(url, json={}, auth=auth, trust_env=False).status_code == 401
    private = [
        service.folder / "state/password",
        service.folder / "state/prefect.db",
        *service.folder.glob("records/*"),
    ]
    assert [path.stat().st_mode & 0o077 for path in private] == [0, 0, 0]
    assert service.password.partition(":")[2] not in service.log.read_text()


def test_the_server_is_on_loopback_and_answers_only_its_own_pages(service):
    assert service.process.listening() == {"127.0.0.1"}
    assert service.get("/health", headers={"origin": service.url}).status_code == 200
    for foreign in {"origin": "http://example.invalid"}, {"host": "example.invalid"}:
        assert service.get("/health", headers=foreign).status_code == 403


def test_stopping_or_killing_it_leaves_no_process_and_a_restart_goes_on(service):
    runs, off = [], service.deployment("corpus/off")
    [schedule] = service.get(f"/deployments/{off}/schedules").json()
    url = f"{service.url}/api/deployments/{off}/schedules/{schedule['id']}"
    httpx.patch(url, json={"active": False}, **service.client).raise_for_status()
    for number, status in (signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 143):
        runs.append(service.endless_run())
        service.process.send_signal(number)
        assert service.process.wait(60) == status
        service.process.wait_until_gone()
        assert "Traceback" not in service.log.read_text()
        service.start()
    assert [service.ending(run) for run in runs] == [
        ("Crashed", "`shardmill serve` was killed."),
        ("Cancelled", "`shardmill serve` was stopped."),
    ]
    assert re.findall(r"(\S+) .*paused", service.log.read_text()) == ["corpus/off"]
    wait_for(lambda: all(task["state_type"] != "RUNNING" for run in runs for task in service.of_run(run, "task_runs")))
