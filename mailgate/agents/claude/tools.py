"""Claude Code's tools that are switched off, since they cannot work by mail."""

UNUSABLE = (
    # These report success, and leave the work to a process that will have ended by then.
    *("Workflow", "Monitor", "ScheduleWakeup", "CronCreate", "CronDelete", "CronList"),
    # These hand a part of the answer to a user interface, which a mail does not have.
    *("ReportFindings", "SendUserMessage", "SendUserFile"),
)
