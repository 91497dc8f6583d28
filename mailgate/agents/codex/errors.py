"""Why a Codex turn failed, in terms that the gateway and the sender can act on."""

from typing import Any

from mailgate.agents import failures
from mailgate.agents.base import Failure, TurnSpec, Unavailable

LOG_IN = "Run `codex login` on the gateway's machine, or set the provider's key there."
UPDATE = "Check Codex's config.toml, and that Codex is version 0.173 or later."
_POLICIES = ("cyberPolicy", "bioPolicy", "misalignmentPolicyViolation", "inferenceHookDenied")
# The HTTP status that each of Codex's names for an error stands for.
_STATUS_OF = {
    "badRequest": 400,
    "unauthorized": 401,
    "modelNotFound": 404,
    "contextWindowExceeded": 413,
    "sessionBudgetExceeded": 413,
    "rateLimitExceeded": 429,
    "internalServerError": 500,
    "serverOverloaded": 503,
    "flexUnavailable": 503,
    "policyCapacityUnavailable": 503,
}


def context_is_full(error: dict[str, Any]) -> bool:
    return error.get("codexErrorInfo") == "contextWindowExceeded"


def output_was_cut(error: dict[str, Any]) -> bool:
    return "reason: max_output_tokens" in error.get("message", "")


def failure(spec: TurnSpec, error: dict[str, Any], resets: float | None) -> Failure:
    """The failure for a turn's error. `resets` is when the spent usage window ends, if any."""
    detail, kind = error.get("message", ""), error.get("codexErrorInfo") or ""
    status = _status(kind, detail)
    if status == 401 or "Missing environment variable" in detail:
        return Unavailable("Codex's login is missing or has expired.", LOG_IN, detail)
    if status == 429:  # the API counts requests for each model
        return failures.limit_reached("Codex", detail, model_only=True)
    if str(kind).endswith("LimitExceeded"):
        model_only = "usage limit for " in detail  # and then comes the model's name
        return failures.limit_reached("Codex", detail, resets, model_only=model_only)
    if kind in _POLICIES:
        return failures.against_policy(detail)
    known = failures.for_status(spec, status, detail)
    return known or Failure("Codex could not finish the turn.", failures.DOCTOR, detail)


def _status(kind: str | dict[str, Any], detail: str) -> int | None:
    if isinstance(kind, dict):  # {name: {"httpStatusCode": status}}, with none if unreachable
        return next((inner.get("httpStatusCode") or 503 for inner in kind.values()), None)
    if kind == "other" and "invalid_request_error" in detail:  # the body of a 400, passed on
        return 400
    return _STATUS_OF.get(kind)
