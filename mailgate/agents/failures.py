"""The failures that any back end can meet, so that each has one wording and one consequence.

SessionLost and TooLong make the gateway run the mail again, so they are only for a turn in which
nothing has happened yet.
"""

import time

from mailgate.agents.base import Failure, SessionLost, TooLong, TurnSpec, Unavailable

LIMIT_SECONDS = 15 * 60  # until the next try, where a program does not say when its limit ends
DOCTOR = "`mailgate doctor` checks its installation and login."


def limit_reached(
    program: str, detail: str, resets: float | None = None, *, model_only: bool
) -> Unavailable:
    """The failure for a usage limit. `resets` is when it ends, if that is known."""
    until = resets or time.time() + LIMIT_SECONDS
    cause = f"{program} has reached a usage limit{' for this model' if model_only else ''}."
    return Unavailable(cause, "", detail, until, model_only=model_only)


def too_long(spec: TurnSpec, detail: str) -> Failure:
    """The failure for a conversation that does not fit the model's context, even compacted."""
    if spec.progress.worked:
        advice = "Reply to go on: the session is then compacted, or rebuilt from the thread."
        return Failure("The conversation grew too long for the model.", advice, detail)
    if spec.session:
        return SessionLost("The session has grown too long for the model.", "", detail)
    advice = "Send long material as an attachment, or write to an agent with a larger model."
    return TooLong("The mail is too long for the model.", advice, detail, retry=False)


def refused(spec: TurnSpec, detail: str) -> Failure:
    """The failure for a request that the API calls invalid.

    A resumed session counts as lost: if its history is the cause, every later turn would fail too.
    """
    cause = "The model's service refused the request."
    if spec.progress.worked:
        advice = "If it refuses the next one too, the session is rebuilt from the thread."
        return Failure(cause, advice, detail)
    if spec.session:
        return SessionLost("The model's service refuses the session's history.", "", detail)
    return Failure(cause, "Correct what the details name, in the mail or the settings.", detail)


def against_policy(detail: str) -> Failure:
    """The failure for a request that the model, or a filter in front of it, declines."""
    advice = "Put the request in other words, or write to an agent with another model."
    return Failure("The model declined the request.", advice, detail, retry=False)


def for_status(spec: TurnSpec, status: int | None, detail: str) -> Failure | None:
    """The failure for an HTTP status of the model's API. Logins and limits are the caller's."""
    match status:
        case 400 | 422:
            return refused(spec, detail)
        case 402:
            return Failure("The model's account cannot pay.", "Check its balance.", detail)
        case 403 | 404:
            cause = "The model does not exist, or this account may not use it."
            return Failure(cause, "Check the agent's `model`.", detail)
        case 413:
            return too_long(spec, detail)
        case int() if status in (408, 429) or status >= 500:
            return Failure("The model's service is busy or down.", "Wait a few minutes.", detail)
    return None
