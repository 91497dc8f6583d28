"""Why a Claude Code turn failed, in terms that the gateway and the sender can act on."""

from dataclasses import dataclass, field
from typing import Any

from mailgate.agents import failures
from mailgate.agents.base import Failure, Interrupted, SessionLost, TurnSpec, Unavailable
from mailgate.agents.events import Restart

UPDATE = "Update it with `claude update`; `mailgate doctor` checks it."
_LOG_IN = (
    "On the gateway's machine, run `claude` and log in with `/login`. "
    "If the agent uses an API key or a token, replace that instead."
)
_TOO_LONG = ("prompt_too_long", "blocking_limit", "rapid_refill_breaker")
# For errors that come with a misleading HTTP status, or with none.
_STATUS_OF = {"billing_error": 402, "model_not_found": 404, "rate_limit": 429, "server_error": 500}


@dataclass
class ApiState:
    """What Claude Code has last reported of the model's API."""

    error: str = ""  # of the latest response
    limit: dict[str, Any] = field(default_factory=dict)  # the latest `rate_limit_info`

    @property
    def limited(self) -> bool:
        """True if a usage limit refused the request. With paid overage, a spent one does not."""
        spent = self.limit.get("status") == "rejected" and bool(self.limit.get("resetsAt"))
        return self.error == "rate_limit" and spent and not self.limit.get("isUsingOverage")


def detail_of(result: dict[str, Any]) -> str:
    return str(result.get("result") or "\n".join(result.get("errors") or []))


def aborted(result: dict[str, Any]) -> bool:
    return str(result.get("terminal_reason")).startswith("aborted")


def raise_if_not_resumed(spec: TurnSpec, message: str) -> None:
    """Raise SessionLost or Restart if this error message says that the session did not open."""
    if "No conversation found" in message:
        raise SessionLost("The session has expired.")
    if "--resume-drops-turn" in message or "No message found" in message:
        # The session cannot be rewound: it has moved on, for instance in a terminal.
        spec.progress.bookmarks.pop("last", None)
        raise Restart


def died(stderr: str, status: int | None) -> Failure:
    """The failure for a process that ended without a result."""
    if "unknown option" in stderr:
        return Failure("This Claude Code is too old for mailgate.", UPDATE, stderr)
    cause = f"Claude Code ended without an answer (status {status})."
    return Failure(cause, failures.DOCTOR, stderr)


def failure(spec: TurnSpec, result: dict[str, Any], api: ApiState) -> Failure:
    """The failure for a result that is an error."""
    detail, reason = detail_of(result), result.get("terminal_reason")
    if result.get("subtype") == "error_max_budget_usd":
        return Failure(
            f"The turn was stopped at its budget of ${spec.budget:.2f}.",
            "Raise it under `[budget]` in the config, or ask for less at a time.",
        )
    if api.limited:
        # The account's windows are `five_hour` and `seven_day`; a model's is `seven_day_NAME`.
        model_only = str(api.limit.get("rateLimitType")).startswith("seven_day_")
        resets = api.limit["resetsAt"]
        return failures.limit_reached("Claude", detail, resets, model_only=model_only)
    if api.error == "authentication_failed":
        if "Not logged in" in detail:
            return Failure("Claude Code is not logged in.", _LOG_IN, detail)
        return Unavailable("Claude Code's login has expired or was refused.", _LOG_IN, detail)
    if aborted(result):
        return Interrupted()
    if reason == "tool_deferred_unavailable":
        return SessionLost("The session waits for a tool that the agent no longer has.", "", detail)
    if reason in _TOO_LONG:
        return failures.too_long(spec, detail)
    if result.get("stop_reason") == "refusal":
        return failures.against_policy(detail)
    status = _STATUS_OF.get(api.error) or result.get("api_error_status")
    known = failures.for_status(spec, status, detail)
    return known or Failure("Claude Code reported an error.", failures.DOCTOR, detail)
