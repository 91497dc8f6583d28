-- Jobs become the only queue, sessions get a table, and states get names. The modules of `store`
-- say what each column means.

ALTER TABLE messages RENAME COLUMN message_id TO header_id;
ALTER TABLE messages ADD COLUMN intent TEXT NOT NULL DEFAULT '{}';
ALTER TABLE messages ADD COLUMN overflow TEXT;
CREATE INDEX messages_overflowing ON messages (overflow) WHERE overflow IS NOT NULL;

CREATE TABLE hosts (
    thread_id INTEGER NOT NULL REFERENCES threads,
    host TEXT NOT NULL,
    PRIMARY KEY (thread_id, host)
) STRICT, WITHOUT ROWID;

-- A session was the last turn of its thread and agent.
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    thread_id INTEGER NOT NULL REFERENCES threads,
    agent TEXT NOT NULL,
    backend TEXT NOT NULL,
    account TEXT NOT NULL DEFAULT '',
    workdir TEXT NOT NULL,
    program_id TEXT,
    must_fork INTEGER NOT NULL DEFAULT 0,
    forked_from INTEGER REFERENCES turns,
    heard_up_to INTEGER NOT NULL DEFAULT 0,
    memory TEXT NOT NULL DEFAULT '{}',
    read_only INTEGER NOT NULL DEFAULT 0,
    used_at REAL NOT NULL,
    UNIQUE (thread_id, agent)
) STRICT;
INSERT INTO sessions (
    thread_id, agent, backend, workdir, program_id, must_fork, heard_up_to, memory, used_at
)
SELECT thread_id, agent, backend, workdir, session, borrowed, heard_up_to, memory, started_at
FROM turns WHERE id IN (SELECT max(id) FROM turns GROUP BY thread_id, agent) ORDER BY id;

CREATE TABLE new_approvals (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    thread_id INTEGER NOT NULL REFERENCES threads,
    message_id INTEGER NOT NULL UNIQUE REFERENCES messages,
    turn_id INTEGER REFERENCES turns,
    agent TEXT NOT NULL,
    requester TEXT NOT NULL,
    kind TEXT NOT NULL,
    shown TEXT NOT NULL,
    scope TEXT NOT NULL,
    reason TEXT NOT NULL,
    options TEXT NOT NULL,
    call TEXT NOT NULL,
    directory TEXT NOT NULL,
    access TEXT NOT NULL,
    asked_at REAL NOT NULL,
    state TEXT NOT NULL,
    answer TEXT NOT NULL
) STRICT;
INSERT INTO new_approvals
SELECT a.id, a.thread_id, a.message_id, t.id, a.agent, requester,
       json_extract(request, '$.kind'), json_extract(request, '$.shown'),
       json_extract(request, '$.scope'), json_extract(request, '$.reason'),
       json_extract(request, '$.options'), json_extract(request, '$.call'),
       coalesce(json_extract(request, '$.conditions.directory'), t.workdir, ''),
       coalesce(json_extract(request, '$.conditions.access'), ''), asked_at,
       CASE answer WHEN '' THEN 'open' WHEN 'yes' THEN 'approved' WHEN 'no' THEN 'denied'
                   WHEN 'declined' THEN 'superseded' WHEN 'unclear' THEN 'put again'
                   ELSE answer END,
       words
FROM approvals a LEFT JOIN turns t ON t.id = (
    SELECT max(turn_id) FROM messages
    WHERE thread_id = a.thread_id AND author = a.agent AND kind = 'approval' AND id <= a.message_id
);
DROP TABLE approvals;
ALTER TABLE new_approvals RENAME TO approvals;
CREATE INDEX approvals_by_thread ON approvals (thread_id, state);
CREATE INDEX approvals_open ON approvals (asked_at) WHERE state = 'open';

-- Each try at a mail had a row of its own. The last one is kept.
CREATE TABLE new_jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    thread_id INTEGER NOT NULL REFERENCES threads,
    message_id INTEGER NOT NULL REFERENCES messages,
    origin TEXT NOT NULL,
    owner TEXT NOT NULL,
    parent_id INTEGER REFERENCES jobs,
    executor TEXT NOT NULL,
    agent TEXT NOT NULL,
    state TEXT NOT NULL,
    approval_id INTEGER REFERENCES approvals,
    turn_id INTEGER REFERENCES turns,
    due_at REAL,
    started_at REAL,
    signalled INTEGER NOT NULL DEFAULT 0,
    told TEXT NOT NULL DEFAULT ''
) STRICT;
INSERT INTO new_jobs (
    id, thread_id, message_id, origin, owner, executor, agent, state, approval_id, turn_id, due_at,
    started_at
)
SELECT j.id, j.thread_id, j.message_id, 'person', m.author, 'agent', j.agent,
       CASE WHEN j.set_aside_at THEN 'parked' WHEN t.id IS NULL THEN 'queued'
            WHEN t.ended_at IS NULL THEN 'running'
            WHEN t.outcome IN ('failed', 'stopped') THEN t.outcome ELSE 'done' END,
       j.approval_id, tries.turn_id,
       IIF(j.set_aside_at AND tries.count = 1 AND a.rule != 'accepted', NULL, m.at), t.started_at
FROM (SELECT max(id) AS id, max(turn_id) AS turn_id, count(*) AS count
      FROM jobs GROUP BY message_id, agent) tries
JOIN jobs j ON j.id = tries.id
JOIN messages m ON m.id = j.message_id
LEFT JOIN arrivals a ON a.id = m.arrival_id
LEFT JOIN turns t ON t.id = j.turn_id;

-- A hold named a whole back end. It is dropped, so that the next try finds the account that it
-- concerns. Mail has waited on purpose until such a hold's end, and until its thread's last mail.
UPDATE new_jobs SET due_at = max(
    (SELECT max(at) FROM messages WHERE thread_id = new_jobs.thread_id),
    (SELECT coalesce(max(until), 0) FROM holds WHERE name LIKE 'backend:' || coalesce(
        (SELECT backend FROM sessions s
         WHERE s.thread_id = new_jobs.thread_id AND s.agent = new_jobs.agent), '%'))
) WHERE state = 'queued';
DELETE FROM holds WHERE holder IS NULL;
ALTER TABLE holds DROP COLUMN told;
ALTER TABLE holds ADD COLUMN kind TEXT NOT NULL DEFAULT 'terminal';

-- Items were the live sessions' queue. Their mails get jobs, and they keep their ids as comments.
INSERT INTO new_jobs (
    thread_id, message_id, origin, owner, executor, agent, state, due_at, started_at, signalled,
    told
)
SELECT i.thread_id, i.message_id, 'person', m.author, 'live', i.agent,
       CASE WHEN max(closed_at IS NULL AND fetched_at IS NULL) THEN 'queued'
            WHEN max(closed_at IS NULL) THEN 'running'
            WHEN min(reported_at IS NOT NULL) THEN 'done' ELSE 'stopped' END,
       max(requested_at), max(fetched_at), min(signalled_at IS NOT NULL),
       IIF(max(noticed_at) IS NULL, '', 'silence')
FROM items i JOIN messages m ON m.id = i.message_id
WHERE (i.message_id, i.agent) NOT IN (SELECT message_id, agent FROM jobs)
GROUP BY i.message_id, i.agent ORDER BY min(i.id);
DROP TABLE jobs;
ALTER TABLE new_jobs RENAME TO jobs;
CREATE INDEX jobs_unfinished ON jobs (executor, state, id) WHERE state IN ('queued', 'running');
CREATE INDEX jobs_by_thread ON jobs (thread_id, state);
CREATE INDEX jobs_by_message ON jobs (message_id);
CREATE INDEX jobs_by_turn ON jobs (turn_id) WHERE turn_id IS NOT NULL;

CREATE TABLE comments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    thread_id INTEGER NOT NULL REFERENCES threads,
    job_id INTEGER NOT NULL REFERENCES jobs,
    agent TEXT NOT NULL,
    generation INTEGER NOT NULL DEFAULT 1,
    text TEXT NOT NULL,
    file TEXT,
    anchor TEXT,
    state TEXT NOT NULL DEFAULT 'open',
    note TEXT NOT NULL DEFAULT '',
    mailed INTEGER NOT NULL DEFAULT 0
) STRICT;
INSERT INTO comments
SELECT id, thread_id,
       coalesce(
           -- The turn on it ended with a request, and the answer to that is being worked on.
           (SELECT max(id) FROM jobs WHERE thread_id = i.thread_id AND agent = i.agent
            AND state IN ('queued', 'running') AND approval_id IS NOT NULL
            AND i.closed_at IS NULL AND i.fetched_at IS NOT NULL),
           (SELECT max(id) FROM jobs WHERE message_id = i.message_id AND agent = i.agent)),
       agent, generation, IIF(anchor IS NULL, '', text), file, anchor,
       CASE WHEN reported_at IS NULL THEN 'open' WHEN outcome = 'done' THEN 'resolved'
            WHEN outcome = 'skipped' THEN 'dismissed' ELSE 'not reported on' END,
       note, reported_at IS NOT NULL AND closed_at IS NOT NULL
FROM items i;
DROP TABLE items;
CREATE INDEX comments_by_job ON comments (job_id);
CREATE INDEX comments_by_thread ON comments (thread_id) WHERE anchor IS NOT NULL;
CREATE INDEX comments_unmailed ON comments (job_id) WHERE state != 'open' AND NOT mailed;

DELETE FROM turns WHERE marker = '';  -- these only recorded a handoff's session
ALTER TABLE turns RENAME COLUMN marker TO process_tag;
ALTER TABLE turns RENAME COLUMN owner TO gateway_pid;
ALTER TABLE turns RENAME COLUMN memory TO checkpoint;
UPDATE turns SET checkpoint = json_object('program_id', session, 'memory', json(checkpoint)),
                 outcome = IIF(outcome = '', 'running', outcome);
ALTER TABLE turns DROP COLUMN session;
ALTER TABLE turns DROP COLUMN borrowed;
ALTER TABLE turns DROP COLUMN heard_up_to;

ALTER TABLE listeners RENAME TO live_sessions;
ALTER TABLE live_sessions RENAME COLUMN wake TO terminal;

-- One table held all small values, told apart by a prefix.
CREATE TABLE cursors (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;
CREATE TABLE troubles (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;
CREATE TABLE alerts (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;
CREATE TABLE short_copies (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;
CREATE TABLE token_senders (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;
CREATE TABLE foreign_answers (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;
CREATE TABLE leaks (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;
CREATE TABLE owed_welcomes (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;
CREATE TABLE managed_sessions (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;
CREATE TABLE started_with (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;
INSERT INTO cursors SELECT substr(name, 8), value FROM notes WHERE name GLOB 'cursor:*';
INSERT INTO alerts SELECT name, 0 FROM notes WHERE name = 'welcomed' OR name GLOB 'bounced:*';
INSERT INTO cursors
SELECT 'sent ' || substr(name, 13), value FROM notes WHERE name GLOB 'sent-cursor:*';
INSERT INTO alerts SELECT substr(name, 9), CAST(value AS REAL) FROM notes WHERE name GLOB 'alerted:*';
INSERT INTO alerts SELECT name || ':' || value, 0 FROM notes WHERE name GLOB 'addresses-sent:*';
INSERT INTO foreign_answers
SELECT substr(name, 10), CAST(value AS REAL) FROM notes WHERE name GLOB 'answered:*';
INSERT INTO leaks
SELECT substr(name, 11), CAST(value AS INTEGER) FROM notes WHERE name GLOB 'leaked-by:*';
INSERT INTO short_copies
SELECT substr(name, 11), CAST(value AS INTEGER) FROM notes WHERE name GLOB 'shortened:*';
INSERT INTO token_senders SELECT substr(name, 18), 0 FROM notes WHERE name GLOB 'unsigned-threads:*';
INSERT INTO owed_welcomes SELECT substr(name, 14), 0 FROM notes WHERE name GLOB 'welcome-owed:*';
INSERT INTO managed_sessions
SELECT substr(name, 16), value FROM notes WHERE name GLOB 'cursor-session:*';
INSERT INTO started_with SELECT 'mailbox', value FROM notes WHERE name = 'started-with';
DROP TABLE notes;
