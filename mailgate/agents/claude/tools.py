"""Claude Code's tools that cannot keep their promise in a turn that ends with its answer."""

UNUSABLE = (
    # These report success, and leave the work to a process that will have ended by then.
    *("Workflow", "Monitor", "ScheduleWakeup", "CronCreate", "CronDelete", "CronList"),
    # These hand a part of the answer to a user interface, which a mail does not have.
    *("ReportFindings", "SendUserMessage", "SendUserFile"),
)
