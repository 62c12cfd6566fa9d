-- The tables that this replaces. `v3.rs` moves their contents.
ALTER TABLE journal RENAME TO old_journal;
ALTER TABLE results RENAME TO old_results;

-- One row for each append.
CREATE TABLE journal (
    entry    INTEGER PRIMARY KEY,
    task     INTEGER NOT NULL,
    position INTEGER NOT NULL,  -- of the first record
    count    INTEGER NOT NULL,
    marks    INTEGER NOT NULL,  -- bits: 1 the task's input, 2 its answer, 4 any reply
    charge   INTEGER NOT NULL,  -- picodollars, negative when a reservation is settled
    checksum INTEGER NOT NULL,
    records  BLOB NOT NULL,     -- a JSON array, compressed with Zstandard
    UNIQUE (task, position)
);

-- The result of each task's last attempt that ended.
CREATE TABLE results (
    task             INTEGER PRIMARY KEY,
    outcome          TEXT NOT NULL,  -- completed, or the kind of failure
    is_estimated     INTEGER NOT NULL,
    answer_cost      INTEGER,        -- picodollars
    scoring_checksum INTEGER,
    scoring          TEXT,
    checksum         INTEGER NOT NULL,
    line             BLOB NOT NULL   -- JSON with gaps, compressed
);

-- At most one row: the raw dictionary with which later entries and lines are compressed.
CREATE TABLE dictionary (content BLOB NOT NULL);

-- Exactly one row.
CREATE TABLE run (manifest TEXT NOT NULL, status TEXT NOT NULL);

-- Whether the task is simulated, in a store that real work continues in.
ALTER TABLE tasks ADD COLUMN is_set_aside INTEGER NOT NULL DEFAULT 0;
UPDATE tasks SET is_set_aside = 1 WHERE key IN (SELECT substr(name, 16) FROM notes WHERE name GLOB 'simulated task:*');

-- `[nonce, question]`: the attempt with that nonce may stand, although its row now asks that question.
ALTER TABLE tasks ADD COLUMN accepted TEXT;
UPDATE tasks SET accepted = value FROM notes WHERE name GLOB 'accepted question *' AND key = CAST(substr(name, 19) AS INTEGER);

-- The messages that answered a question, and so have no task of their own to show that their id is used.
CREATE TABLE answers (
    session  TEXT NOT NULL,
    id       TEXT NOT NULL,
    task     TEXT NOT NULL,     -- the id of the task that asked
    checksum INTEGER NOT NULL,  -- of the answer
    PRIMARY KEY (session, id)
) WITHOUT ROWID;
INSERT INTO answers SELECT value ->> 'session', substr(name, 8) ->> 1, value ->> 'task', value ->> 'checksum'
FROM notes WHERE name GLOB 'answer:*';

-- A digest of the id of each erased message, which stays used.
CREATE TABLE erased_ids (digest TEXT PRIMARY KEY) WITHOUT ROWID;
INSERT INTO erased_ids SELECT substr(name, 8) FROM notes WHERE name GLOB 'erased:*';
