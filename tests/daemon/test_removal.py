"""`latent remove` by state and age."""

import pytest

from harness import on_store

ASK = ["Why?", "--task", "ask", "--max-tokens", 1, "-m", "starter"]


def remove(daemon, *arguments):
    return daemon.programs.run("remove", *arguments, "--state", daemon.state).stderr.decode()


def ids(daemon):
    return [job["id"] for job in daemon.jobs()]


def test_state_and_age_select_jobs_and_uncollected_results_stay_unless_forced(daemon):
    daemon("wait", daemon.submit(*ASK, "--count", 4))
    daemon("pause")
    daemon.submit(*ASK, "--count", 3)
    daemon.client.ask("collect", ids=[1, 2])
    daemon.client.ask("cancel", ids=[5, 6])
    on_store(
        daemon,
        "UPDATE submissions SET submitted_at = submitted_at - 9000",
        "UPDATE jobs SET ended_at = ended_at - 8000 WHERE id IN (1, 3, 5)",
    )
    planned = remove(daemon, "--older-than", "2h", "--dry-run")
    assert planned.startswith("would remove 2 jobs, with 1 kB of results\nkept 1 job whose")
    assert len(ids(daemon)) == 7
    assert remove(daemon, "--older-than", "2h") == planned.replace("would remove", "removed")
    assert ids(daemon) == [2, 3, 4, 6, 7]
    assert remove(daemon, "b1", "--status", "cancelled,failed") == "removed 0 jobs\n"
    assert remove(daemon, "b1", "--dry-run").startswith("would remove 3 jobs")
    remove(daemon, "--status", "done,cancelled")
    assert ids(daemon) == [3, 4, 7]
    remove(daemon, "--status", "done", "--older-than", "2h", "--force")
    assert (ids(daemon), [path.name[0] for path in daemon.state.glob("results/*")]) == ([4, 7], ["4"])
    remove(daemon, "--status", "queued", "--older-than", "2h")
    assert (ids(daemon), on_store(daemon, "SELECT id FROM submissions")) == ([4], [(1,)])


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.slow
def test_a_prompt_goes_with_the_last_of_its_samples_in_a_batch_of_many_commits(start_daemon, interleaved):
    daemon = start_daemon()
    daemon("pause")
    daemon.submit("--batch", "-", *ASK[1:], "--count", 150, stdin=b"a\nb\nc\n")
    if interleaved:
        on_store(daemon, "UPDATE submissions SET interleaved = 1", "UPDATE jobs SET row = (id - 1) % 3")
    rows = [[job["id"] for job in daemon.jobs() if job["row"] == row] for row in range(3)]
    daemon.client.ask("cancel", ids=rows[0][1:] + rows[1] + rows[2][:-1])
    assert remove(daemon, "--status", "cancelled") == "removed 448 jobs\n"
    assert (ids(daemon), on_store(daemon, "SELECT row FROM rows")) == ([1, 450], [(0,), (2,)])


@pytest.mark.shared_daemon
def test_an_unclear_selection_is_refused(daemon):
    for arguments, expected in [
        ([], "say which jobs"),
        (["--dry-run"], "say which jobs"),
        (["1", "--force"], "--force is for"),
        (["--status", "running"], "cancel them first"),
        (["--status", "done,"], 'not ""'),
        (["--status", "done failed"], 'not "done failed"'),
        (["--older-than", "30"], "with its unit"),
        (["--older-than", "never"], "with its unit"),
        (["--older-than", "6m"], "minutes or months"),
    ]:
        assert expected in daemon.refusal("remove", *arguments)
    daemon.client.send("remove", uncollected=True)
    assert "needs ids, states or older_than" in daemon.client.receive()["error"]
