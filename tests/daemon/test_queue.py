"""Submitting jobs, their order, and the commands that change them."""

import json
import re
import signal
from pathlib import Path

from harness import ENDLESS, LONG, SMALL, TIMEOUT, checkpoint, random_picture, read_until, wait_until, weight_mappings


def finishing_order(daemon):
    return [int(number) for number in re.findall(r"job (\d+) done", daemon.log.read_text())]


def is_under_way(job):
    return job["state"] == "running" and job["progress"] > 0


def test_a_submitted_job_gives_what_running_it_gives(daemon, programs, tiny):
    random_picture(40, 40).save("in.png")
    for job in (
        ["a fox", *SMALL, "--seed", 2**64 - 1],
        ["What?", "--task", "ask", "--image", "in.png", "--image-size", 32, "--max-tokens", 5],
    ):
        number = daemon.submit(*job, "-m", tiny)
        assert daemon("wait", number) == b""
        assert daemon("get", number) == programs.run("run", *job, "-m", tiny).stdout
    listed = json.loads(daemon("jobs", "--json"))
    assert [(job["id"], job["state"], job["progress"], job["attempts"], job["collected"]) for job in listed] == [
        (1, "done", 1, 1, True),
        (2, "done", 1, 1, True),
    ]
    assert listed[0]["seed"] == str(2**64 - 1)
    assert listed[1]["notices"] == ["the answer was cut at max_tokens, 5"]


def test_a_job_keeps_its_own_copy_of_its_files(daemon, tiny):
    daemon("pause")
    random_picture(32, 32).save("in.png")
    jobs = [daemon.submit("in.png", "--task", "reconstruct", "-m", tiny) for _ in range(2)]
    Path("in.png").unlink()
    assert len(list((daemon.state / "inputs").iterdir())) == 1
    daemon("remove", jobs[0])
    daemon("resume")
    daemon("wait", jobs[1])
    daemon("remove", jobs[1])
    assert [*(daemon.state / "inputs").iterdir(), *(daemon.state / "results").iterdir()] == []


def test_priority_goes_first_and_submitters_take_turns(start_daemon, sanitized, tiny):
    daemon = start_daemon("jobs_at_once = 1", sanitized)
    daemon("pause")
    job = ["x", "--task", "ask", "--max-tokens", 1, "-m", tiny]
    daemon.submit(*job, "--count", 4, "--submitter", "night")  # 1 to 4
    daemon.submit(*job, "--count", 2, "--submitter", "day")  # 5 and 6
    daemon.submit(*job, "--priority", -1)  # 7
    daemon.submit(*job, "--priority", 5)  # 8
    daemon("priority", 4, 9)
    assert [daemon.client.ask("status", id=job, position=True)["position"] for job in (4, 5, 7)] == [1, 4, 8]
    daemon.restart()
    daemon("resume")
    daemon("wait", 7)
    assert finishing_order(daemon) == [4, 8, 1, 5, 2, 6, 3, 7]


def test_a_newcomer_takes_turns_with_a_long_batch_and_gets_no_more(start_daemon, tiny):
    daemon = start_daemon("jobs_at_once = 1")
    job = ["x", "--task", "ask", "--max-tokens", 1, "-m", tiny]
    daemon("wait", daemon.submit(*job, "--count", 5, "--submitter", "night"))
    daemon("pause")
    daemon.submit(*job, "--count", 3, "--submitter", "night")  # 6 to 8
    daemon.submit(*job, "--count", 3, "--submitter", "day")  # 9 to 11
    daemon("resume")
    daemon("wait", 8, 11)
    assert finishing_order(daemon)[5:] == [6, 9, 7, 10, 8, 11]


def test_a_higher_priority_takes_a_running_job_s_place_and_gives_it_back(start_daemon, tiny):
    daemon = start_daemon("jobs_at_once = 1")
    long = daemon.submit("x", "-m", tiny, *ENDLESS)
    before = daemon.until(long, is_under_way)
    daemon("imagine", "x", "-m", tiny, *SMALL)
    after = daemon.until(long, lambda job: job["attempts"] == 2)
    assert after["progress"] >= before["progress"]


def test_a_key_queues_a_request_once(daemon, tiny):
    job = ["x", "-m", tiny, *SMALL, "--count", 2, "--key", "nightly"]
    first = daemon.submit(*job)
    daemon.restart(signal.SIGKILL)
    assert daemon.submit(*job) == first
    refusal = daemon.refusal("submit", *job, "--cfg", 2)
    assert "was used for other jobs" in refusal
    assert f"in batch {first};" in refusal
    assert len(daemon.jobs()) == 2
    assert daemon.submit(*job, "--submitter", "another") != first


def test_cancelling_keeps_the_checkpoint_for_a_retry(start_daemon, programs, tiny):
    daemon = start_daemon()
    job = ["x", "-m", tiny, *LONG, "--seed", 3]
    number = daemon.submit(*job)
    reached = daemon.until(number, is_under_way)["progress"]
    assert "cancel it first" in daemon.refusal("remove", number)
    assert "is still running" in daemon.refusal("get", number, status=1)
    daemon("cancel", number)
    assert daemon.refusal("wait", number, status=1) == f"latent: job {number} was cancelled"
    wait_until(lambda: all(worker["state"] == "idle" for worker in daemon.workers()))
    assert daemon.job(number)["progress"] >= reached
    daemon("retry", number)
    daemon("wait", number)
    assert daemon("get", number) == programs.run("imagine", *job).stdout
    assert "retry is for jobs that failed" in daemon.refusal("retry", number)
    daemon("cancel", number)
    assert daemon.job(number)["state"] == "done"


def test_a_fresh_retry_starts_from_the_beginning(start_daemon, tiny):
    daemon = start_daemon()
    number = daemon.submit("x", "-m", tiny, *ENDLESS)
    daemon.until(number, is_under_way)
    daemon("pause")
    daemon("cancel", number)
    wait_until(lambda: daemon.client.ask("status")["in_flight"] == 0)
    daemon("retry", number, "--fresh")
    assert daemon.job(number).items() >= {"state": "queued", "progress": 0}.items()


def test_a_failed_job_says_why_and_the_rest_go_on(daemon, tiny):
    random_picture(16, 16).save("small.png")
    random_picture(4096, 16).save("wide.png")
    Path("rows.csv").write_text("image\nsmall.png\nwide.png\nsmall.png\n")
    batch = daemon.submit("--batch", "rows.csv", "--task", "encode", "-m", tiny)
    waited = daemon.programs.run("wait", batch, "--state", daemon.state, status=1).stderr.decode()
    assert "job 2 (row 1, sample 0) failed: the picture would be 4096 x 16" in waited
    assert "2 done, 1 failed" in waited
    (failed,) = json.loads(daemon("jobs", "--status", "failed", "--json"))
    assert (failed["id"], failed["cause"]) == (2, "input")
    daemon("retry", batch)
    daemon.until(2, lambda job: job["attempts"] == 2 and job["state"] == "failed")
    assert [job["attempts"] for job in daemon.jobs()] == [1, 2, 1]


def test_pausing_frees_the_workers_and_outlasts_a_restart(start_daemon, tiny):
    daemon = start_daemon()
    held, other = (daemon.submit("x", "-m", tiny, *ENDLESS) for _ in range(2))
    daemon.until(held, is_under_way)
    daemon("pause", held)
    assert daemon.job(held).items() >= {"state": "queued", "paused": True}.items()
    assert daemon.job(other)["state"] == "running"
    daemon("pause")
    wait_until(lambda: all(worker["state"] == "idle" for worker in daemon.workers()))
    daemon.restart()
    assert [job["state"] for job in daemon.jobs()] == ["queued", "queued"]
    daemon("resume")
    assert [job["state"] for job in daemon.jobs()] == ["queued", "running"]
    daemon("resume", held)
    assert daemon.until(held, lambda job: "step" in job)["step"] > 1


def test_draining_finishes_what_runs_and_starts_nothing(start_daemon, tiny):
    daemon = start_daemon("jobs_at_once = 1")
    daemon.submit("x", "-m", tiny, *LONG, "--count", 2)
    daemon("drain")
    daemon.submit("x", "-m", tiny, *SMALL)
    assert [job["state"] for job in daemon.jobs()] == ["done", "queued", "queued"]
    daemon("cancel", 2)
    daemon("resume")
    daemon("wait", 3)


def test_an_unknown_id_changes_nothing(daemon, tiny):
    daemon("pause")
    number = daemon.submit("x", "-m", tiny)
    assert "no job 99" in daemon.refusal("cancel", number, 99)
    assert "no batch b1" in daemon.refusal("wait", number, "b1")
    assert "is not an id" in daemon.refusal("get", "1; DROP TABLE jobs")
    assert "unknown option --model" in daemon.refusal("jobs", "--model", "x")
    assert daemon.job(number)["state"] == "queued"
    daemon("remove", number)
    assert daemon.submit("x", "-m", tiny) != number


def test_listings_page_through_every_job(daemon, tiny):
    daemon("pause")
    batch = daemon.submit("x", "-m", tiny, "--count", 2500)
    daemon("pause", 1200)
    daemon("cancel", 7)
    assert [job["id"] for job in json.loads(daemon("jobs", batch, "--json"))] == list(range(1, 2501))
    queued = json.loads(daemon("jobs", "--json", "--status", "queued", "--limit", 2495))
    assert [job["id"] for job in queued] == [5, 6, *range(8, 2501)]
    assert len({job["seed"] for job in queued}) == len(queued)
    assert len(daemon("jobs").splitlines()) == 41


def test_scaling_adds_workers_at_once_and_retires_them_after_their_jobs(start_daemon, sanitized, tiny):
    def heads():
        return [worker["state"] for worker in json.loads(daemon("workers", "--json")) if worker["role"] == "head"]

    daemon = start_daemon(using=sanitized)
    daemon("scale", "head=3", "text=2")
    wait_until(lambda: heads() == ["idle"] * 3)
    batch = daemon.submit("x", "-m", tiny, *ENDLESS, "--count", 2)
    daemon("scale", "head=1")
    wait_until(lambda: heads() == ["busy", "retiring"])
    assert [job["attempts"] for job in daemon.jobs()] == [1, 1]
    daemon("cancel", batch)
    wait_until(lambda: heads() == ["idle"])
    assert 'no role "tail"' in daemon.refusal("scale", "tail=2")
    assert "from 1 to 64" in daemon.refusal("scale", "head=0")


def test_jobs_wait_for_memory_and_one_that_can_never_fit_fails(start_daemon, tiny):
    daemon = start_daemon()
    batch = daemon.submit("x", "-m", tiny, *ENDLESS, "--count", 2)
    needed = daemon.until(1, is_under_way)["memory"]
    daemon.until(2, is_under_way)
    daemon("pause")
    daemon.reload(f"memory = {1.5 * needed:.0f} B")
    daemon("resume")
    daemon.until(2, lambda job: job.get("stage") == "waiting for memory")
    daemon("cancel", 1)
    daemon.until(2, lambda job: "step" in job)
    daemon("cancel", batch)
    daemon.reload("memory = 15 MB")  # the weights fit
    assert "to work in, and the limit is 15 MB" in daemon.refusal("imagine", "x", "-m", tiny, *ENDLESS)
    daemon("imagine", "x", "-m", tiny, *SMALL)


def test_several_models_are_loaded_on_demand_and_unloaded_when_idle(start_daemon, sanitized, tiny):
    def mapped():
        return len(weight_mappings(daemon.worker("text")))

    daemon = start_daemon(using=sanitized)
    models = [tiny, checkpoint("tiny-unit")]
    daemon("wait", *(daemon.submit("x", "-m", model, *SMALL) for model in models))
    wait_until(lambda: all(worker["models"] == list(map(str, models)) for worker in daemon.workers()))
    assert mapped() == 2
    daemon.reload("unload_after = 0.2 s")
    wait_until(lambda: all(worker["models"] == [] for worker in daemon.workers()))
    assert mapped() == 0
    daemon("imagine", "x", "-m", tiny, *SMALL)


def test_a_queued_job_takes_a_copy_of_its_weights_but_not_others(daemon, model_copy):
    daemon("pause")
    first, second = (daemon.submit("x", "-m", model_copy, *SMALL) for _ in range(2))
    daemon("pause", second)
    weights = model_copy / "model.safetensors"
    weights.write_bytes(original := weights.read_bytes())
    daemon("resume")
    daemon("wait", first)
    weights.unlink()
    weights.write_bytes(original[: len(original) // 2] + bytes(len(original) - len(original) // 2))
    daemon("resume", second)
    assert "other weights than when the job was accepted" in daemon.refusal("wait", second, status=1)


def test_a_watcher_starts_from_the_present_and_outlasts_the_daemon(start_daemon, programs, tiny):
    def next_event(condition):
        while not condition(event := json.loads(watcher.stdout.readline())):
            pass
        return event

    daemon = start_daemon("jobs_at_once = 1")
    first, second = (daemon.submit("x", "-m", tiny, *ENDLESS) for _ in range(2))
    daemon.until(first, lambda job: job.get("step", 0) > 2)
    with programs.start("watch", first, "--json", "--state", daemon.state) as watcher:
        event = next_event(bool)
        assert (event["event"], event["state"], event["unit"], event["steps"]) == ("job", "running", "round", 4096)
        assert event["step"] > 2
        assert all(event[member] for member in ("rate", "seconds_left", "stage"))
    with programs.start("watch", second, "--json", "--state", daemon.state) as watcher:
        assert next_event(bool).items() >= {"state": "queued", "position": 1}.items()
        daemon.restart(signal.SIGKILL)
        daemon("cancel", first)
        next_event(lambda event: event["state"] == "running")
        daemon("cancel", second)
        next_event(lambda event: event["state"] == "cancelled")
        assert watcher.wait(TIMEOUT) == 1


def test_a_stalled_watcher_holds_nothing_up_and_misses_no_finished_job(start_daemon, programs, tiny):
    daemon = start_daemon()
    daemon("pause")
    batch = daemon.submit("x", "--task", "ask", "--max-tokens", 1, "-m", tiny, "--count", 30)
    with (
        programs.start("watch", batch, "--json", "--state", daemon.state) as watcher,
        programs.start("watch", "--state", daemon.state) as plain,
    ):
        assert json.loads(watcher.stdout.readline())["counts"]["queued"] == 30
        assert plain.stdout.readline() == "queue: 30 queued; the queue is paused until `latent resume`\n"
        watcher.send_signal(signal.SIGSTOP)
        daemon("resume")
        daemon("wait", batch)
        watcher.send_signal(signal.SIGCONT)
        *events, last = map(json.loads, watcher.stdout)
        assert watcher.wait(TIMEOUT) == 0
        read_until(plain.stdout, "queue: 30 done")
    assert sorted(event["id"] for event in events if event["state"] == "done") == list(range(1, 31))
    assert last.items() >= {"event": "batch", "id": batch, "state": "done", "progress": 1}.items()


def test_top_prints_once_off_a_terminal(start_daemon, tiny):
    daemon = start_daemon("jobs_at_once = 1")
    daemon.submit("a fox", "-m", tiny, *ENDLESS, "--count", 3)
    daemon.until(1, is_under_way)
    assert re.search(r"1 running, 2 queued.*vision.*a fox.*round \d+/4096", daemon("top").decode(), re.S)
    overview = json.loads(daemon("top", "--json"))
    assert [job["state"] for job in overview["jobs"]] == ["running", "queued", "queued"]
    assert 0 < overview["memory"] < overview["memory_limit"]
    wait_until(lambda: sum(worker["load"] for worker in daemon.workers()) > 0)
