"""Schedules and follow-ups, on a clock that the tests move."""

from datetime import UTC, datetime
from itertools import islice

import pytest

from mailgate.config.base import ConfigError
from mailgate.config.schedules import Schedule
from mailgate.gateway.settings import load_settings
from mailgate.gateway.work.schedules import MAX_FOLLOW_UPS
from tests.core.world import DAY
from tests.rig.gateway import kind, text

HOUR = 3600


def hourly(world, prompt):
    schedule = {"cron": "0 * * * *", "agent": "one", "prompt": prompt}
    world.now += HOUR - world.now % HOUR + 1800
    return world.configure(schedules={"news": schedule}).start()


def test_each_run_is_a_new_thread_that_a_reply_resumes_and_missed_runs_come_once(world):
    (first,) = hourly(world, "task 0 answer").wait(HOUR).inbox
    assert (first["Subject"], first["In-Reply-To"]) == ("news", None)
    world.ask(first, "More, please.")
    assert world.specs[-1].session == "session 1"
    world.kill()
    world.now += 2 * DAY
    assert world.start().wait(61).runs == {(0, "one"): 2} and not world.specs[-1].session


def test_runs_never_overlap_and_nothing_to_report_sends_no_mail(world):
    world.answer = "I will look.\n\n**NOTHING TO REPORT.**"
    hourly(world, "task 0 hang")
    for _ in range(3):
        world.now += HOUR
        world.wait(1)
    assert world.runs == {(0, "one"): 1}
    assert world.release().wait(6).release().runs == {(0, "one"): 2} and not world.inbox


@pytest.mark.parametrize(
    "answer", ["The build broke:\n\n```\nE501\n```", "CI: broken.\n\nDocs:\nNothing to report."]
)
def test_a_report_is_never_taken_for_silence(world, answer):
    world.answer = answer
    assert [kind(mail) for mail in hourly(world, "task 0 answer").wait(HOUR).inbox] == ["answer"]


def test_repeated_failures_pause_it_with_one_notice_until_it_is_resumed(world):
    hourly(world, "task 0 fail")
    for _ in range(5):
        world.wait(HOUR)
    assert ["is paused" in text(mail) for mail in world.inbox] == [False, False, True]
    listing = world.ask(world.inbox[-1], "/schedules")
    assert "Paused" in text(listing)
    world.ask(listing, "/Schedules Resume news")
    assert world.wait(HOUR).runs == {(0, "one"): 4}
    assert "take it out of the config" in text(world.ask(listing, "/schedules delete news"))
    world.store.schedules.update(world.store.schedules.named("news"), run_now=True)
    assert world.wait(61).wait(HOUR).runs == {(0, "one"): 5}


def test_a_script_that_appears_later_is_not_run_until_the_owner_has_seen_it(world, tmp_path):
    (place := tmp_path / "place").mkdir()
    world.settings["agents"]["one"] |= {"access": "edit", "workdir": str(place)}
    schedule = {"cron": "0 * * * *", "agent": "one", "prompt": "Look.", "command": "sh check.sh"}
    world.configure(schedules={"check": schedule}).start()
    (place / "check.sh").write_text("touch ran")
    (notice,) = world.wait(HOUR).inbox
    assert "check.sh`, which is new" in text(notice) and not (place / "ran").exists()
    world.ask(notice, "/schedules resume check")
    assert world.store.schedules.named("check").files == (str(place / "check.sh"),)


def test_a_schedule_by_mail_shows_what_is_approved_and_keeps_to_that(world):
    request = world.start().ask("one", "task 0 daily")
    shown = ("At 09:00 every day", "Access: read", "Prompt: What is new?")
    assert all(each in text(request) for each in shown) and text(request).count(" at 09:00 ") == 3
    world.ask(world.wait(DAY).ask(request, "no"), "/schedules")
    assert "no schedules" in text(world.inbox[-1])

    world.ask(world.ask("one", "task 1 daily"), "yes")
    assert world.wait(DAY).inbox[-1]["Subject"] == "morning-news"
    world.settings["agents"]["one"]["access"] = "full"
    runs, notice = len(world.prompts), world.configure().wait(DAY).inbox[-1]
    assert "approved it with read access" in text(notice) and len(world.prompts) == runs
    assert "is deleted" in text(world.ask(notice, "/schedules delete morning-news"))


def test_follow_ups_stay_in_their_thread_are_bounded_and_end_at_stop(world):
    mail = world.start().send("one", "task 0 later")
    assert "It looks again at" in text(world.inbox[-1]) and len(world.wait(1190).inbox) == 1
    for _ in range(MAX_FOLLOW_UPS + 3):
        world.wait(1201)
    replies = world.replies(mail)
    assert len(replies) == MAX_FOLLOW_UPS + 1 and "follow-ups in a row" in text(replies[-1])
    assert "will not look again" in text(world.ask(world.ask(replies[-1], "task 1 later"), "/stop"))
    assert kind(world.wait(DAY).inbox[-1]) == "notice"


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ((2027, 3, 27), ["27 02:30", "28 03:00", "29 02:30"]),
        ((2027, 10, 30), ["30 02:30", "31 02:30", "01 02:30"]),
    ],
)
def test_daylight_saving_neither_skips_nor_doubles_a_run(start, expected):
    schedule = Schedule(cron="30 2 * * *", timezone="europe/berlin", agent="a", prompt="p")
    now, found = datetime(*start, tzinfo=UTC).timestamp(), []
    for _ in expected:  # each is counted from a moment after the last, as the gateway does
        (due,) = islice(schedule.times(now), 1)
        found.append(f"{due:%d %H:%M}")
        now = due.timestamp() + 2700
    assert found == expected


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"cron": "0 25 * * *"}, r'bad hour.*"0 9 \* \* 1-5"'),
        ({"cron": "every morning"}, r'five fields.*"0 9'),
        ({"cron": "0 0 30 2 *"}, '"0 9'),
        ({"timezone": "JST+9"}, "Asia/Tokyo"),
        ({"agent": "one.nowhere"}, "there is no one.nowhere"),
    ],
)
def test_a_bad_schedule_is_a_config_error_with_an_example(world, keys, error):
    world.configure(schedules={"a": {"cron": "0 9 * * *", "agent": "one", "prompt": "p"} | keys})
    with pytest.raises(ConfigError, match=error):
        load_settings(world.home.config)
