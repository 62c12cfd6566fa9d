-- The journal is the truth. Every other table can be derived from it, apart from notes and
-- the decisions that no task has taken up yet.

-- One row for each append: a JSON array of records.
CREATE TABLE journal (
    task     INTEGER NOT NULL,
    position INTEGER NOT NULL,  -- of the first record
    count    INTEGER NOT NULL,
    charge   INTEGER NOT NULL,  -- picodollars, negative when a reservation is settled
    checksum INTEGER NOT NULL,
    records  TEXT NOT NULL,
    UNIQUE (task, position)
);

CREATE TABLE tasks (
    key         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    agent       TEXT NOT NULL,
    session     TEXT,
    owner       TEXT,
    fingerprint INTEGER NOT NULL,  -- of the input, to notice a changed row
    started_at  INTEGER NOT NULL,
    state       TEXT NOT NULL      -- open, completed, deleted, or the kind of failure
);
CREATE INDEX tasks_by_session ON tasks (session) WHERE session IS NOT NULL;
CREATE INDEX tasks_by_owner ON tasks (owner) WHERE owner IS NOT NULL;

-- The line of each ended task, so that a results file is rebuilt without reading any journal.
CREATE TABLE results (
    task     INTEGER PRIMARY KEY,
    checksum INTEGER NOT NULL,
    line     TEXT NOT NULL
);

-- Calls that wait for a person. A row goes once its task has recorded the decision.
CREATE TABLE approvals (
    id       TEXT PRIMARY KEY,
    task     INTEGER NOT NULL,
    approval TEXT NOT NULL,
    decision TEXT
);
CREATE INDEX approvals_by_task ON approvals (task);
CREATE INDEX approvals_decided ON approvals (id) WHERE decision IS NOT NULL;

CREATE TABLE totals (spent INTEGER NOT NULL);
INSERT INTO totals VALUES (0);

CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
