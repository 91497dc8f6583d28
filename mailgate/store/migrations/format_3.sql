-- Turns keep their tool calls, a thread can be a fork, and a session can have its own model.

CREATE TABLE calls (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    turn_id INTEGER NOT NULL REFERENCES turns,
    kind TEXT NOT NULL,
    tool TEXT NOT NULL,
    subject TEXT NOT NULL,
    state TEXT NOT NULL,
    output TEXT NOT NULL
) STRICT;
CREATE INDEX calls_by_turn ON calls (turn_id);

CREATE TABLE forks (
    thread_id INTEGER PRIMARY KEY REFERENCES threads,
    message_id INTEGER NOT NULL REFERENCES messages,
    takes_back INTEGER NOT NULL
) STRICT;

ALTER TABLE sessions ADD COLUMN model TEXT;
ALTER TABLE sessions ADD COLUMN effort TEXT;
ALTER TABLE jobs ADD COLUMN steering TEXT NOT NULL DEFAULT 'none';

CREATE TABLE stamp (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;

-- The notice of a merge was known only by its text.
UPDATE messages SET kind = 'merge' WHERE kind = 'notice' AND text = 'Merged.';

-- The snapshots from which a live session's answer gets its diff.
CREATE TABLE live_revisions (
    job_id INTEGER PRIMARY KEY REFERENCES jobs,
    cause TEXT NOT NULL,
    trouble TEXT NOT NULL
) STRICT;
CREATE TABLE signed_secrets (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;
CREATE TABLE unsigned_notices (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;

-- Requests that expired under an earlier release get no notice now.
UPDATE approvals SET state = 'expired'
WHERE state = 'open' AND asked_at < CAST(strftime('%s', 'now', '-7 days') AS REAL);

-- Work that a schedule, a trigger or another agent has started.
ALTER TABLE jobs ADD COLUMN restriction TEXT NOT NULL DEFAULT 'none';
ALTER TABLE turns ADD COLUMN origin TEXT NOT NULL DEFAULT 'person';
ALTER TABLE turns ADD COLUMN restriction TEXT NOT NULL DEFAULT 'none';
ALTER TABLE turns ADD COLUMN unattended INTEGER NOT NULL DEFAULT 0;
-- Two fields of an intent have new names. Within a JSON string, these quotes would be escaped.
UPDATE messages SET intent = replace(
    replace(intent, '"has_words":', '"has_prompt":'), '"has_more":', '"has_trailing_text":'
) WHERE instr(intent, '"has_words":');

-- Agents ask each other, and work starts by the clock.
ALTER TABLE turns ADD COLUMN lead INTEGER NOT NULL DEFAULT 0;
ALTER TABLE turns ADD COLUMN question_id INTEGER REFERENCES approvals;
ALTER TABLE turns ADD COLUMN mailed_with INTEGER REFERENCES turns;
UPDATE turns SET lead = id;
CREATE INDEX turns_by_lead ON turns (lead);
CREATE INDEX turns_unmailed ON turns (id)
WHERE outcome IN ('consulted', 'advised') AND mailed_with IS NULL;
CREATE INDEX approvals_consulting ON approvals (id) WHERE state = 'consulting';

CREATE TABLE schedules (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    definition TEXT NOT NULL,
    owner TEXT NOT NULL,
    transport TEXT NOT NULL,
    due_at REAL NOT NULL,
    access TEXT NOT NULL,
    workdir TEXT,
    thread_id INTEGER REFERENCES threads,
    paused INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    run_now INTEGER NOT NULL,
    files TEXT NOT NULL
) STRICT;

-- The robots' mails that triggers have taken.
CREATE TABLE triggered (
    message_id INTEGER PRIMARY KEY REFERENCES messages,
    name TEXT NOT NULL,
    root TEXT NOT NULL,
    topic TEXT NOT NULL,
    counts INTEGER NOT NULL,
    taken_at REAL NOT NULL
) STRICT;
