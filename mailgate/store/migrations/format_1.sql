-- A `raw` column holds a mail's bytes, or the name of its file in the spool when it is large.

-- Everything that a transport handed over, and what was decided about it.
CREATE TABLE arrivals (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    transport TEXT NOT NULL,
    size INTEGER NOT NULL,
    recipients TEXT NOT NULL,
    folder TEXT NOT NULL,
    from_shell INTEGER NOT NULL,            -- a command of the user's wrote it: no proof needed
    thread_id INTEGER REFERENCES threads,   -- when that command chose the thread
    arrived_at REAL NOT NULL,
    taken_at REAL NOT NULL,
    decided_at REAL,
    rule TEXT NOT NULL DEFAULT '',
    detail TEXT NOT NULL DEFAULT '',
    sender TEXT NOT NULL DEFAULT '',
    subject TEXT NOT NULL DEFAULT '',
    identity TEXT UNIQUE,                   -- of an admitted mail, against duplicates
    raw ANY
) STRICT;
CREATE INDEX arrivals_undecided ON arrivals (id) WHERE decided_at IS NULL;
CREATE INDEX arrivals_by_sender ON arrivals (sender, arrived_at) WHERE rule = 'accepted';
CREATE INDEX arrivals_by_rule ON arrivals (rule, decided_at) WHERE rule != 'accepted';
CREATE INDEX arrivals_kept ON arrivals (taken_at) WHERE raw IS NOT NULL;

CREATE TABLE threads (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    token TEXT NOT NULL UNIQUE,             -- names its directory and branch
    transport TEXT NOT NULL,
    project TEXT,
    workdir TEXT                            -- when it began in a terminal
) STRICT;

-- What people wrote (kind 'mail') and what we wrote.
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    thread_id INTEGER NOT NULL REFERENCES threads,
    kind TEXT NOT NULL,
    at REAL NOT NULL,
    author TEXT NOT NULL,                   -- a person's address, or the agent that we speak as
    message_id TEXT NOT NULL,
    subject TEXT NOT NULL,
    readers TEXT NOT NULL,                  -- allowed people, the sender first
    agents TEXT NOT NULL,
    outsiders TEXT NOT NULL,
    refs TEXT NOT NULL,
    thread_index TEXT,
    marker TEXT UNIQUE,
    fingerprint TEXT,
    arrival_id INTEGER REFERENCES arrivals,
    parent_id INTEGER REFERENCES messages,
    turn_id INTEGER REFERENCES turns,
    text TEXT NOT NULL,
    forwarded TEXT NOT NULL,
    quoted TEXT NOT NULL,                   -- only what the thread did not hold
    files TEXT NOT NULL,
    problems TEXT NOT NULL,
    document TEXT NOT NULL,                 -- the file or diff that replies may comment on
    body TEXT NOT NULL                      -- all of its text, as a reply would quote it
) STRICT;
CREATE INDEX messages_by_thread ON messages (thread_id);
CREATE INDEX messages_by_person ON messages (author) WHERE kind = 'mail';
CREATE INDEX messages_by_id ON messages (message_id);
CREATE INDEX messages_by_arrival ON messages (arrival_id) WHERE arrival_id IS NOT NULL;
CREATE INDEX messages_by_parent ON messages (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX messages_by_fingerprint ON messages (fingerprint) WHERE fingerprint IS NOT NULL;

-- One mail for one agent. It waits until a turn takes it or it is set aside.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    thread_id INTEGER NOT NULL REFERENCES threads,
    message_id INTEGER NOT NULL REFERENCES messages,
    agent TEXT NOT NULL,
    approval_id INTEGER REFERENCES approvals,   -- the request that this mail answers
    turn_id INTEGER REFERENCES turns,
    set_aside_at REAL
) STRICT;
CREATE INDEX jobs_waiting ON jobs (id) WHERE turn_id IS NULL AND set_aside_at IS NULL;
CREATE INDEX jobs_by_thread ON jobs (thread_id, agent);

CREATE TABLE turns (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    thread_id INTEGER NOT NULL REFERENCES threads,
    agent TEXT NOT NULL,
    backend TEXT NOT NULL,
    marker TEXT NOT NULL,                   -- in the environment of its processes
    owner INTEGER NOT NULL,                 -- the gateway's process id
    workdir TEXT NOT NULL,
    session TEXT,
    borrowed INTEGER NOT NULL DEFAULT 0,    -- the session is a terminal's: fork, never resume
    heard_up_to INTEGER NOT NULL,           -- the last message that the session holds
    memory TEXT NOT NULL,                   -- the back end's totals and bookmarks
    started_at REAL NOT NULL,
    ended_at REAL,
    outcome TEXT NOT NULL DEFAULT '',
    cost REAL
) STRICT;
CREATE INDEX turns_running ON turns (id) WHERE ended_at IS NULL;
CREATE INDEX turns_by_thread ON turns (thread_id, agent);
CREATE INDEX turns_by_end ON turns (ended_at, agent, cost) WHERE cost > 0;

CREATE TABLE approvals (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    thread_id INTEGER NOT NULL REFERENCES threads,
    message_id INTEGER NOT NULL UNIQUE REFERENCES messages,
    agent TEXT NOT NULL,
    requester TEXT NOT NULL,
    request TEXT NOT NULL,
    asked_at REAL NOT NULL,
    closed_at REAL,
    answer TEXT NOT NULL DEFAULT '',        -- yes, always, no, or why it lapsed
    words TEXT NOT NULL DEFAULT ''          -- the answer to a question
) STRICT;
CREATE INDEX approvals_by_thread ON approvals (thread_id);
CREATE INDEX approvals_open ON approvals (asked_at) WHERE closed_at IS NULL;

-- A row leaves when it is sent. One without bytes withdraws its message from the inbox.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    message_id INTEGER NOT NULL REFERENCES messages,
    transport TEXT NOT NULL,
    recipients TEXT NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    error TEXT NOT NULL DEFAULT '',
    shortened_at REAL,
    refused_at REAL,
    raw ANY
) STRICT;
CREATE INDEX outbox_by_message ON outbox (message_id);

-- Why some jobs may not start: a back end's limit, the day's budget, an open terminal.
CREATE TABLE holds (
    name TEXT PRIMARY KEY,
    reason TEXT NOT NULL,
    since REAL NOT NULL,
    until REAL,
    holder TEXT,                            -- a process with which it ends
    told TEXT NOT NULL                      -- the people who have had its notice
) STRICT;

-- Terminal sessions that have taken an address.
CREATE TABLE listeners (
    name TEXT PRIMARY KEY,
    wake TEXT NOT NULL,
    waiter TEXT,                            -- the process in `mailgate next`
    seen_at REAL NOT NULL
) STRICT;

-- A mail for a live session, or one comment of a review.
CREATE TABLE items (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    thread_id INTEGER NOT NULL REFERENCES threads,
    message_id INTEGER NOT NULL REFERENCES messages,    -- the mail that last requested it
    agent TEXT NOT NULL,
    generation INTEGER NOT NULL DEFAULT 1,
    text TEXT NOT NULL,
    file TEXT,
    anchor TEXT,
    requested_at REAL NOT NULL,
    signalled_at REAL,
    noticed_at REAL,
    fetched_at REAL,
    reported_at REAL,
    outcome TEXT NOT NULL DEFAULT '',
    note TEXT NOT NULL DEFAULT '',
    closed_at REAL                          -- its outcome is in the outbox, or it was stopped
) STRICT;
CREATE INDEX items_open ON items (id) WHERE closed_at IS NULL;
CREATE INDEX items_by_thread ON items (thread_id);

CREATE TABLE reviews (
    path TEXT PRIMARY KEY,
    thread_id INTEGER NOT NULL UNIQUE REFERENCES threads,
    agent TEXT NOT NULL,
    asked_at REAL                           -- NULL once the file has been mailed
) STRICT;

-- Small named values: transports' cursors, and troubles to show in `status`.
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
