-- The part of `spent` that is reservations: of requests in flight, and of those whose bill is unknown.
ALTER TABLE totals ADD COLUMN unsettled INTEGER NOT NULL DEFAULT 0;
-- Rises whenever the journal of an ended task changes, so that copies in memory are known to be stale.
ALTER TABLE totals ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;

-- What erased tasks had in doubt, which their records can no longer say.
CREATE TABLE erased_doubt (task INTEGER PRIMARY KEY, amount INTEGER NOT NULL);

-- Changes that other processes ask of the run that holds the store.
CREATE TABLE controls (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    control    TEXT NOT NULL,
    expires_at INTEGER NOT NULL,  -- milliseconds since the Unix epoch
    answered   INTEGER NOT NULL DEFAULT 0,
    refusal    TEXT
);

-- The version of the definitions by which a task was scored. Zero stands for none, and null for a judge at work.
ALTER TABLE tasks ADD COLUMN scored INTEGER DEFAULT 0;
-- The scores of each ended task that has any, so that they are summed up without reading its line.
CREATE TABLE scores (task INTEGER PRIMARY KEY, scoring TEXT NOT NULL);

-- Each version of an agent's system prompt and tools, which no journal repeats.
CREATE TABLE declarations (
    agent        TEXT NOT NULL,
    after_append INTEGER NOT NULL,  -- the rowid of the journal's last row before it applied
    declaration  TEXT NOT NULL
);

-- The content of each attachment by its SHA-256, and the ids of the tasks that have it.
CREATE TABLE attachments (digest TEXT PRIMARY KEY, checksum INTEGER NOT NULL, content BLOB NOT NULL);
CREATE TABLE attachment_uses (digest TEXT NOT NULL, task TEXT NOT NULL, PRIMARY KEY (digest, task)) WITHOUT ROWID;

-- The providers' batches that are open. A row is written before its batch is sent.
CREATE TABLE batches (
    label       TEXT PRIMARY KEY,
    model       TEXT NOT NULL,
    requests    INTEGER NOT NULL,
    sent_at     INTEGER NOT NULL,
    file        TEXT,
    provider_id TEXT,
    is_lost     INTEGER NOT NULL DEFAULT 0
);
-- The requests that are meant for a batch. A row goes once its task has recorded the outcome.
CREATE TABLE batch_members (
    id       TEXT PRIMARY KEY,
    task     INTEGER NOT NULL,
    reserved INTEGER NOT NULL,  -- picodollars
    batch    TEXT,
    outcome  TEXT
);
CREATE INDEX batch_members_by_task ON batch_members (task);
CREATE INDEX batch_members_by_batch ON batch_members (batch);
