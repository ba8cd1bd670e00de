"""The web page, in a headless Chromium."""

import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from daemon.test_fingerprints import hashing_held
from harness import CONFORMANCE, checkpoint, on_store, random_picture, wait_until
from harness.adapters import Adapter
from harness.books import AUTHOR, TITLE, epub
from harness.browser import Keys, Page, chromium_with
from harness.cluster import free_port
from harness.sounds import chirp, without_eos, write_wav

pytestmark = pytest.mark.slow

MARKUP = """<img src=x onerror="document.title='run'"><script>document.title='run'</script><u>&amp;</u>"""
# The gallery may list a chat's job just before the daemon removes it.
REMOVED_CHAT = "the server responded with a status of 404"
QUICK = ["-m", "starter", "--width", 32, "--height", 32, "--steps", 2]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium_with(tmp_path_factory.mktemp("profile")) as running:
        yield running


@pytest.fixture
def page(browser, start_web):
    """Fails the test for any complaint in the console, which is where a breach of the content policy goes too."""
    yield (page := Page(browser))
    origin = page.script("return location.origin")
    browser.get("about:blank")
    browser.execute_cdp_cmd("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "all"})
    page.expected_errors.append(
        "/v1/jobs - Failed to load resource: the server responded with a status of 400"
    )  # a dry run
    complaints = [entry["message"] for entry in browser.get_log("browser") if entry["level"] in ("SEVERE", "WARNING")]
    assert not [line for line in complaints if not any(words in line for words in page.expected_errors)]


def test_a_picture_forms_and_arrives_and_another_job_is_cancelled(page, start_web):
    page.open(web := start_web())
    page.find("#note", "knows only")
    page.find("#gallery-empty", "No results yet")
    assert not page.all("#pipeline")
    page.click("#pipeline-toggle")
    page.click("summary")
    page.fill(prompt="never finished", width=768, height=768, steps=2048)
    page.click("#send")
    page.find('.job[data-id="1"]', "never finished")
    page.fill(prompt="a red circle", width=128, height=128, steps=64)  # its rounds take turns with the slow ones
    page.click("#send")
    assert page.picture_width('.job[data-id="2"] .preview img') == 8
    page.find("#markers .tag", "2")
    page.find("#routes path")
    page.click('.job[data-id="1"] button')
    web.until(1, lambda job: job["state"] == "cancelled")
    assert page.picture_width('.card[data-id="2"] img') == 128
    page.find("#queue-empty")
    page.click("#filters label", "Cancelled")
    page.find(".card", "never finished")


def test_a_preset_fills_the_form_in_and_may_be_overridden(page, start_web):
    page.open(web := start_web())
    web("pause")
    page.click("summary")
    page.find("#field-preset").find_element("xpath", "option[.='fast']").click()
    assert page.find("#field-steps").get_attribute("value") == "8"
    page.fill(prompt="a red circle", steps=32)
    page.click("#send")
    page.find('.job[data-id="1"]')
    web("resume")
    web("wait", 1)
    record = web.client.ask("get", id=1)["job"]["record"]
    assert (record["precision"], record["job"]["steps"]) == ("int8", 32)


def test_markup_stays_text(page, start_web):
    page.expected_errors = ["status of 400"]
    page.open(web := start_web())
    web("pause")
    page.fill(prompt=MARKUP)
    page.click("#send")
    page.find(".job .caption", MARKUP)
    page.find("#queue-trouble", "paused")
    web("resume")
    page.find(".card .caption", MARKUP)
    page.show(1)
    page.find("#detail .prompt", MARKUP)
    page.click("#detail-close")
    page.click("summary")
    page.fill(steps="<u>many</u>")
    page.click("#send")
    page.find("#form-error", "<u>many</u>")
    assert page.has_focus("#field-steps[aria-invalid]")
    page.click("#tasks label", "Reconstruct")
    Path("<u>bad.png").write_text("not a picture")
    page.find("#field-images").send_keys(str(Path("<u>bad.png").absolute()))
    page.find(".files", "<u>bad.png")
    page.click("#send")
    page.find(".card .failed", "<u>bad.png is not a PNG")
    page.show(2)
    page.find("#detail dd", "<u>bad.png")
    assert page.script("return document.querySelectorAll('u, body script, [onerror]').length") == 0
    assert page.browser.title == "latentd"


def test_pictures_and_sounds_go_in_and_every_kind_of_result_comes_out(page, start_web):
    models = {"breeze": checkpoint("tiny", "breeze"), "anole": checkpoint("tiny", "chameleon")}
    page.open(web := start_web(models=models))
    Path("shape.png").write_bytes(web("imagine", "a red circle in the centre on white", "-m", "starter", "--seed", 1))
    page.choose("starter", "Ask")
    page.fill(prompt="Describe the picture.")
    page.find("#field-images").send_keys(str(Path("shape.png").absolute()))
    page.click("#send")
    page.find(".card .prose", "red circle")

    write_wav("voice.wav", chirp(0.5))
    page.choose("breeze", "Reconstruct")
    page.give_file("drop", "#field-audio", "voice.wav", "")
    page.click("#send")
    page.find(".card audio")
    page.show(3)
    assert page.until(lambda: page.find("#detail audio").get_property("duration")) == pytest.approx(0.5, abs=0.1)
    page.click("#detail-close")

    story = CONFORMANCE / "chameleon/cases/interleave"
    page.show(web.submit("--job", story / "job.json", "-m", "anole", "--precision", "f32"))
    assert page.picture_width("#detail .prose img:nth-of-type(2)") == 48
    text = (story / "expect.txt").read_bytes().decode().replace("<image>", "")
    assert page.find("#detail .prose").get_property("textContent") == text


def test_a_result_is_made_again_edited_saved_and_deleted(page, start_web):
    page.open(web := start_web())
    seed = str(2**64 - 1)
    (first,) = web.hashes(web.submit("a green square", *QUICK, "--seed", seed))
    page.show(1)
    page.click("#detail button", "Run again")
    page.find('.card[data-id="2"]')
    assert web.hashes(2) == [first]
    page.show(1)
    page.click("#detail button", "New seed")
    page.find('.card[data-id="3"]')
    assert web.hashes(3) != [first]

    page.show(1)
    page.click("#detail button", "Reuse settings")
    page.find("#changed", "4 changed")
    page.click("#send")
    page.find('.card[data-id="4"]')
    assert web.hashes(4) == [first]

    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(Path.cwd())})
    page.show(1)
    page.click("#detail button", "Download")
    saved = wait_until(lambda: b"".join(file.read_bytes() for file in Path().glob("*.png")))
    assert [hashlib.sha256(saved).hexdigest()] == first
    page.click("#detail button", "Delete")
    page.click("#detail button", "Delete for good")
    page.until(lambda: len(page.all(".card")) == 3)
    assert [job["id"] for job in web.jobs()] == [2, 3, 4]

    random_picture(32, 32).save("input.png")
    (copy,) = web.hashes(job := web.submit("--task", "reconstruct", "--image", "input.png", "-m", "starter"))
    page.show(job)
    page.click("#detail button", "Run again")
    page.find('.card[data-id="6"]')
    assert web.hashes(6) == [copy]


def test_the_keyboard_is_enough(page, start_web):
    page.open(web := start_web())
    web("pause")
    page.find("#field-prompt")
    page.tab_to("#field-prompt")
    page.press("a blue triangle")
    page.tab_to("#count")
    page.press("3", Keys.ENTER)
    page.find('.job[data-id="3"]')
    page.tab_to('.job[data-id="2"] button')
    web("priority", 2, 9)
    page.find('.job[data-id="2"]:first-child')
    page.press(Keys.ENTER)
    page.until(lambda: page.has_focus("#queue-title"))
    assert web.job(2)["state"] == "cancelled"

    web("resume")
    page.find(".card", "2 of 3 jobs")
    page.tab_to('.card[data-id="b1"] .open')
    web.submit("another", *QUICK)
    page.find(".card", "another")
    page.press(Keys.ENTER)
    page.until(lambda: page.cards() == ["1", "2", "3"])
    page.tab_to('.card[data-id="1"] .open')
    page.press(Keys.ARROW_RIGHT, Keys.SPACE, Keys.ENTER)
    page.find("#detail-title", "#2")
    page.press(Keys.ARROW_RIGHT)
    page.find("#detail-title", "#3")
    page.press(Keys.ESCAPE)
    page.until(lambda: page.has_focus('.card[data-id="3"] .open'))
    page.find('.card[data-id="2"] .select:checked')


def test_a_phone_pages_through_results_without_scrolling_sideways(page, start_web):
    page.open(web := start_web(), width=320)
    web("wait", web.submit("w" * 200, *QUICK, "--count", 26))
    web("pause")
    web.submit("w" * 200, *QUICK)
    page.find(".job")
    page.click("summary")
    page.click('.card[data-id="b1"] .open')
    page.find('.card[data-id="24"]:last-child')
    page.click("#next-page")
    page.until(lambda: page.cards() == ["25", "26"])
    page.show(25)
    page.press(Keys.ARROW_LEFT)
    page.find("#detail-title", "#24")
    boxes = "[...document.querySelectorAll('html, dialog, .panel')]"
    assert page.script(f"return {boxes}.filter((box) => box.scrollWidth > box.clientWidth)") == []


def test_a_key_is_asked_for_kept_and_forgotten(page, start_web):
    page.expected_errors = ["status of 401"]
    page.open(web := start_web("[http]\nneeds_key = yes"))
    page.find("#key").send_keys("wrong", Keys.ENTER)
    page.find("#key-error", "does not accept")
    page.find("#key").send_keys(web.new_key(), Keys.ENTER)
    page.fill(prompt="a yellow circle")
    page.click("#send")
    assert page.picture_width(".card img") == 128
    page.browser.refresh()
    page.show(1)
    page.click("#detail button", "Ask about it")
    page.find("#message").send_keys("Describe the picture.", Keys.ENTER)
    page.find("#conversations li")
    page.find(".regenerate")
    page.click("#forget-key")
    page.find("#key")
    assert page.script("return localStorage.length") == 0
    assert not page.all("#conversations li")


def test_the_page_says_that_the_daemon_has_gone_and_finds_it_again(page, start_web):
    page.expected_errors = ["net::ERR_"]
    page.open(web := start_web(http=f"127.0.0.1:{free_port()}"))
    page.fill(prompt="half typed")
    web.stop()
    page.find("#connection", "reconnecting")
    web.start()
    web.submit("made meanwhile", *QUICK)
    page.find(".card", "made meanwhile")
    page.find("#connection", "Live")
    assert page.find("#field-prompt").get_property("value") == "half typed"


def test_the_hashing_of_a_new_model_is_shown(page, start_web, programs, model_copy):
    web = start_web(models={"mine": model_copy})
    with hashing_held(programs, model_copy):
        page.open(web)
        page.find("#note", "Hashing the weights of mine: ")
        assert not page.all("#settings")
    page.find("#tasks label", "Imagine")
    page.find("#settings")


def test_a_file_that_is_dropped_during_the_hashing_is_kept(page, start_web, programs, model_copy):
    web = start_web(models={"mine": model_copy})
    random_picture(32, 32).save("early.png")
    with hashing_held(programs, model_copy):
        page.open(web)
        page.find("#note", "Hashing the weights of mine: ")
        page.give_file("drop", "h1", "early.png", "image/png")
        assert not page.all("#form-error")
    page.find(".files", "early.png")


def test_another_models_settings_are_not_offered_during_the_hashing(page, start_web, programs, model_copy):
    web = start_web(models={"mine": model_copy})
    with hashing_held(programs, model_copy):
        page.open(web)
        page.find("#note", "Hashing the weights of mine: ")
        page.find("#model").find_element("css selector", '[value="starter"]').click()
        page.fill(prompt="a red circle")
        page.find("#model").find_element("css selector", '[value="mine"]').click()
        page.find("#note", "Hashing the weights of mine: ")
        assert not page.all("#settings, #tasks label")
    assert page.find("#field-prompt").get_property("value") == "a red circle"


def pixels_of(web, path):
    return np.asarray(Image.open(io.BytesIO(web.get(path).data)).convert("RGB")).astype(int)


def answer_greedily(page):
    """The page's chats sample, and this holds until it is loaded again."""
    page.script("""const real = fetch;
        window.fetch = (path, options) => real(path, path.includes("chat/completions")
          ? {...options, body: JSON.stringify({...JSON.parse(options.body), temperature: 0})} : options);""")


def say(page, words):
    """Returns the answer, once it is whole."""
    turns = len(page.all(".turn"))
    page.find("#message").send_keys(words, Keys.ENTER)
    return page.find(f"#chat:not([data-answering]) .turn:nth-child({turns + 2}) > div").text


def test_a_picture_is_drawn_masked_edited_varied_and_talked_about(page, start_web):
    page.expected_errors = [REMOVED_CHAT]
    page.open(web := start_web())
    page.click("summary")
    page.fill(prompt="a red circle in the centre on white", seed=1)
    page.click("#send")
    page.show(1)
    page.click("#detail button", "Edit")
    page.paint((0.1, 0.9))
    page.click("#brush-undo")
    page.find("#brush-size").send_keys(Keys.END)
    page.paint((0.4, 0.4), (0.6, 0.4), (0.6, 0.6), (0.4, 0.6), (0.4, 0.4))
    page.click("#brush-done")
    page.find("#paint", "Change the mask")
    page.fill(prompt="a blue square in the centre on white", seed=1)
    page.browser.refresh()
    page.find("#paint", "Change the mask")
    assert page.find("#field-prompt").get_property("value") == "a blue square in the centre on white"
    page.click("#send")
    page.show(2)
    before, after = (pixels_of(web, f"/v1/jobs/{job}/results/0") for job in (1, 2))
    mask = pixels_of(web, "/v1/jobs/2/pictures/mask.0")[..., 0]
    assert (mask.shape, mask[64, 64], mask[115, 13]) == ((128, 128), 255, 0)
    assert (after[mask == 0] == before[mask == 0]).all()
    assert (before[64, 64].argmax(), after[64, 64].argmax()) == (0, 2)

    page.click("#detail button", "Vary")
    page.find("#paint", "Paint a mask")
    page.click("#send")
    page.find('.card[data-id="3"] img')
    varied = web.get("/v1/jobs/3").json
    assert (varied["record"]["job"]["strength"], varied["files"]) == (0.6, {"images.0": web.hashes(2)[0][0]})

    page.show(2)
    page.click("#detail button", "Ask about it")
    page.find("#attachments img")
    answer_greedily(page)
    assert "blue" in say(page, "Describe the picture.")
    page.script(
        "const real = fetch; window.fetch = (...call) => ((window.sent = call[1].body ?? window.sent), real(...call))"
    )
    second = say(page, "What colour is it?")
    sent = page.script("return JSON.parse(window.sent).messages")
    assert [turn["role"] for turn in sent] == ["user", "assistant", "user"]
    assert sent[0]["content"][0]["type"] == "image_url"
    page.browser.refresh()
    assert page.picture_width(".turn img") == 128
    assert page.find(".turn:nth-child(4) > div").text == second


def test_an_answer_is_replied_to_with_its_picture_and_files_are_pasted(page, start_web):
    page.expected_errors = ["status of 400", REMOVED_CHAT]
    page.open(web := start_web())
    Path("shape.png").write_bytes(web("imagine", "a green square in the centre on white", "-m", "starter", "--seed", 1))
    page.choose("starter", "Ask")
    page.give_file("paste", "#field-prompt", "shape.png", "image/png")
    page.fill(prompt="Describe the picture.")
    page.click("#send")
    page.show(2)
    page.click("#detail button", "Reply")
    assert page.picture_width(".turn.user img") == 128
    page.find(".turn.assistant", "green square")
    answer_greedily(page)
    page.click(".regenerate")
    page.find("#conversations li", "Describe the picture.")
    page.find("#chat:not([data-answering]) .turn:nth-child(2):last-child", "green")

    page.click("#new-chat")
    Path("bad.png").write_text("not a picture")
    page.give_file("drop", "#chat-empty", "bad.png", "image/png")
    page.find("#message").send_keys("What is it?", Keys.ENTER)
    page.find("#chat-error", "is not a PNG")
    page.until(lambda: page.find("#message").get_property("value") == "What is it?")
    assert (len(page.all("#attachments button")), len(page.all("#conversations li")), page.all(".turn")) == (1, 1, [])


def test_markdown_in_an_answer_is_rendered_and_its_markup_is_inert(page, start_web):
    page.open(start_web(), address="#view=chat")
    page.find("#chat-note", "knows only")
    answer = (
        f"# Title\n\n**bold** `a < b &amp;` 1 &lt; 2 \\* {MARKUP}\n\n{MARKUP}\n\n"
        f"- one\n- *two*\n\n```\n{MARKUP}\n```\n\n"
        "| a |\n|---|\n| 1 |\n\n[good](https://example.org/?a=1&b=2) [bad](javascript:alert(1)) "
        "[worse](&#106;avascript:alert(1)) [ours](v1/jobs) ![seen](https://example.org/pixel.png)"
    )
    # No small model writes this, so the page is handed the stream that one would send.
    page.script(
        """const chunk = {choices: [{delta: {content: arguments[0]}, finish_reason: "stop"}]};
        window.fetch = async () => new Response(`data: ${JSON.stringify(chunk)}\\n\\ndata: [DONE]\\n\\n`);""",
        answer,
    )
    assert "1 < 2 * <img src=x" in say(page, MARKUP)
    shown = {tag: page.find(f".markdown {tag}").text for tag in ("h3", "strong", "p code", "li em", "pre", "td")}
    assert list(shown.values()) == ["Title", "bold", "a < b &amp;", "two", MARKUP, "1"]
    links = [link.get_attribute("href") for link in page.all(".markdown a")]
    assert links == ["https://example.org/?a=1&b=2", "https://example.org/pixel.png"]
    assert page.script("return document.querySelectorAll('#chat :is(u, img, script, [onerror])').length") == 0
    assert page.browser.title == "latentd"


def test_one_result_is_found_among_ten_thousand_and_has_a_link(page, start_web):
    web = start_web()
    web("wait", web.submit("a red circle for Émile", *QUICK))
    web("pause")
    Path("rows.txt").write_text("".join(f"a red circle, number {row}\n" for row in range(10_000)))
    web.submit("--batch", "rows.txt", *QUICK)
    web.stop()
    on_store(web, "UPDATE jobs SET state = 'done', results = '[]', ended_at = 1 WHERE id > 1")
    web.start()
    page.open(web)
    page.until(lambda: page.cards() == ["b2", "1"])
    page.find("#search").send_keys("circle")
    page.until(lambda: len(page.cards()) == 24)
    page.find("#search").send_keys(" émile")
    page.until(lambda: page.cards() == ["1"])
    page.show(1)
    page.browser.refresh()
    page.find("#detail .prompt", "Émile")
    page.click("#detail-close")
    page.find("#filter-task").find_element("css selector", '[value="ask"]').click()
    page.find("#gallery-empty", "Nothing matches")
    page.browser.back()
    page.until(lambda: page.cards() == ["1"])


def test_a_sweep_is_a_grid_and_many_results_are_downloaded_and_deleted(page, start_web):
    web = start_web()
    batch = web.submit("a red circle", *QUICK, "--sweep", "temperature=0.5,1", "--sweep", "cfg=1,2,3", "--count", 2)
    web("wait", batch)
    web("wait", web.submit("--task", "score", "Why?", "--answer", "A circle.", "-m", "starter"))
    page.open(web)
    page.find(".card .figure", "perplexity")
    page.click("#filters label", "Batches")
    page.until(lambda: page.cards() == [batch])
    page.click(".card .open")
    page.find(".down", "temperature 1 · sample 2")
    assert [cell.text for cell in page.all(".across")] == ["", "cfg 1", "cfg 2", "cfg 3"]
    jobs = [web.get(f"/v1/jobs/{job}").json for job in page.cards()]
    assert [(job["sweep"]["temperature"], job["sample"], job["sweep"]["cfg"]) for job in jobs] == [
        (temperature, sample, cfg) for temperature in ("0.5", "1") for sample in (0, 1) for cfg in "123"
    ]

    page.click("#batch a")
    page.click("#filters label", "Finished")
    page.click('.card[data-id="13"] .select')
    page.click("#selection button", "Select the page")
    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(Path.cwd())})
    page.click("#selection button", "Download")
    wait_until(lambda: zipfile.is_zipfile("results.zip"))
    with zipfile.ZipFile("results.zip") as archive:
        saved = sorted(hashlib.sha256(archive.read(name)).hexdigest() for name in archive.namelist())
    assert saved == sorted(result["sha256"] for job in web.jobs() for result in job["results"])
    page.click("#selection button", "Delete")
    page.click("#selection button", "Delete 13 jobs for good")
    page.find("#gallery-empty", "No results yet")
    assert web.jobs() == []


def test_the_form_has_voices_and_adapters_and_offers_nothing_that_is_refused(page, start_web, tiny):
    web = start_web(
        models={"breeze": checkpoint("tiny", "breeze"), "anole": checkpoint("tiny", "chameleon"), "shapes": tiny}
    )
    write_wav("ada.wav", chirp(0.5))
    web.programs.run("voices", "add", "ada", "--reference-audio", "ada.wav", "--reference-text", "Hi.")
    web("models", "add", "polite", Adapter(tiny).save())
    web("pause")
    page.open(web)
    page.choose("starter", "Imagine")
    page.click("summary")
    page.find("#field-diffusion_timesteps")
    assert not page.all("#field-diffusion_steps")

    page.choose("shapes", "Ask")
    assert not page.all("#field-top_logprobs")
    page.find("#field-keep_tensors").send_keys("yes")
    page.fill(prompt="Why?", top_logprobs=2)
    page.click(".adapters label", "polite")
    page.find(".adapters [type=number]").send_keys("0.5")
    page.browser.refresh()
    page.find("#changed", "2 changed")
    page.click("#send")
    page.find('.job[data-id="1"]')
    job = web.get("/v1/jobs/1").json
    assert (job["model"], job["prompt"], job["record"]["job"]["top_logprobs"]) == ("shapes", "Why?", 2)
    assert [(adapter["name"], adapter["strength"]) for adapter in job["adapters"]] == [("polite", 0.5)]
    page.open(web, address="#job=1")
    page.click("#detail button", "New seed")
    page.find('.job[data-id="2"]')
    assert web.get("/v1/jobs/2").json["adapters"] == job["adapters"]

    page.choose("breeze", "Speak")
    page.find("#field-voice").send_keys("ada")
    assert not page.all("#field-reference_text")
    page.click("#send")
    page.find('.job[data-id="3"]')
    assert web.get("/v1/jobs/3").json["record"]["job"]["reference_text"] == "Hi."
    page.click("summary")
    page.find("#field-speaker")
    assert not page.all("#field-cfg")
    page.fill(instruction="Slowly.")
    page.find("#field-cfg")

    for model, speakers in ("anole", ["user", "assistant"]), ("shapes", ["user", "assistant", "system"]):
        page.choose(model, "Ask")
        page.click("#field-messages")
        assert page.find(".turns select").text.split() == speakers


def test_the_cost_comes_first_and_a_phone_shows_the_finished_picture(page, start_web):
    page.open(web := start_web(), width=375, height=560)
    page.find("#estimate", "Takes")
    page.find("#count").send_keys(Keys.END, "0")
    page.find("#estimate", "10 jobs take")
    assert web.jobs() == []
    page.find("#count").send_keys(Keys.BACKSPACE)
    page.fill(prompt="a red circle")
    page.click("#send")
    is_in_view = "const box = arguments[0].getBoundingClientRect(); return box.top >= 0 && box.bottom <= innerHeight"
    page.until(lambda: page.script(is_in_view, page.find(".card img")))


def test_a_book_is_dropped_spoken_in_part_saved_and_reused(page, start_web):
    page.expected_errors = ["/v1/books?name=paper.pdf"]
    page.open(web := start_web(models={"breeze": without_eos()[1]}))
    page.choose("starter", "Imagine")
    Path("paper.pdf").write_text("%PDF-1.7\n")
    page.give_file("drop", "h1", "paper.pdf", "application/pdf")
    page.find("#form-error", "is a PDF")
    Path("harbour.epub").write_bytes(epub())
    page.find("#field-book").send_keys(str(Path("harbour.epub").absolute()))
    assert page.picture_width(".book .cover img") == 8
    assert [page.find(f"#book-{name}").get_property("value") for name in ("title", "author")] == [TITLE, AUTHOR]
    page.click("summary")
    page.fill(max_tokens=2, top_k=4)
    assert not page.all("#field-prompt, #field-prose, #field-contents, #field-chapters, #field-title")
    page.find("#book-first").send_keys("2")
    page.find(".opening", "The wind rose")
    page.find("#book-author").send_keys(Keys.CONTROL, "a", Keys.NULL, MARKUP)
    page.browser.refresh()
    page.find(".opening", "The wind rose")
    page.find("#estimate", "Takes")
    page.click("#send")
    assert page.picture_width('.card[data-id="1"] .cover img') == 8
    assert page.find(".card .caption").text == TITLE
    fields = web.get("/v1/jobs/1").json["record"]["job"]
    assert (fields["chapters"], fields["author"], len(fields["contents"])) == ("2", MARKUP, 2)

    page.show(1)
    page.find(".player header p", MARKUP)
    page.click("#play")
    page.find(".sentence", "The wind rose")
    page.find("#play", "Play")
    assert "harbour was quiet" not in page.find("#detail").text
    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(Path.cwd())})
    for button, extension, held in (
        ("M4B", "m4b", b"The Wind"),
        ("Subtitles", "srt", b"The wind"),
        ("WAV", "wav", b"RIFF"),
    ):
        page.click("#detail button", button)
        wait_until(lambda: (file := Path(f"{TITLE}.{extension}")).exists() and held in file.read_bytes())  # noqa: B023

    page.click("#detail-close")
    page.click(".book button", "Remove")
    page.find("#field-prompt")
    page.show(1)
    page.click("#detail button", "Reuse settings")
    assert page.picture_width(".book .cover img") == 8
    page.click("#send")
    page.find('.card[data-id="2"]')
    assert web.get("/v1/jobs/2").json["record"]["job"] == fields


def test_a_book_plays_while_it_is_spoken_and_goes_on_as_more_arrives(page, start_web):
    def heard():
        return float(page.find("#position").get_property("value"))

    def spoken():
        return float(page.find("#position").get_attribute("max"))

    page.open(web := start_web(models={"breeze": without_eos()[1]}))
    web("pause")
    lengths = {1: 500, 2: 5, 3: 5}
    chapters = [[f"# Part {k}", *(f"Fox {k} ran {n} miles that day." for n in range(lengths[k]))] for k in lengths]
    Path("foxes.md").write_text("\n\n".join(line for chapter in chapters for line in chapter))
    page.choose("breeze", "Speak")
    page.give_file("drop", "h1", "foxes.md", "")
    page.find(".book", "3 chapters")
    page.click("summary")
    page.fill(max_tokens=2, top_k=4, pause=0)
    page.click("#send")
    page.click(".job .listen")
    page.find(".activity", "Waiting for the first sentence")
    web("resume")
    wait_until(lambda: web.get("/v1/jobs/1/segments").json["segments"])
    web("pause", 1)
    page.until(lambda: heard() > 0)
    page.find("#position").send_keys(Keys.END)
    page.find(".activity", "Waiting for the next sentence")
    assert [row.is_enabled() for row in page.all(".chapters button")][::2] == [True, False]
    reached = spoken()
    web("resume", 1)
    page.until(lambda: heard() > reached + 1)
    page.find("#detail button", "Download M4B")
    assert page.find("#play").text == "Pause"
    page.click(".chapters button", "Part 3")
    page.find(".sentence", "Fox 3 ran")
    assert "Part 3" in page.find(".chapters [aria-current]").text
    page.script("window.audio = document.querySelector('.player audio')")
    page.click("#detail-close")
    assert page.script("return window.audio.paused")


def test_a_long_pasted_text_becomes_a_book_and_stays_out_of_the_page(page, start_web):
    page.open(web := start_web(models={"breeze": checkpoint("tiny", "breeze")}))
    web("pause")
    page.choose("breeze", "Speak")
    line, count = "The fox ran many miles to the café that day, and then it went home.\n\n", 21000
    page.script(
        """const clipboardData = new DataTransfer();
        clipboardData.setData("text/plain", arguments[1].repeat(arguments[2]));
        arguments[0].dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true, cancelable: true}));""",
        page.find("#field-prompt"),
        line,
        count,
    )
    page.find(".book", "1.4 MB")
    page.click("#send")
    page.click(".job .listen")
    page.find(".player h3", "Pasted text")
    assert page.script("return document.body.textContent.length") < 20_000
    assert web.get("/v1/jobs/1").json["prompt"].strip() == (line * count).strip()
