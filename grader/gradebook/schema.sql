-- The gradebook's tables, in format 2. docs/gradebook.md explains them to people who query them.

-- Whatever staff do is an act. Rows that name an undone act stay, and no longer count.
-- Act 0 stands for what nobody can undo, such as a student's own upload.
CREATE TABLE acts (
    number INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    assignment TEXT NOT NULL,
    summary TEXT NOT NULL,
    author TEXT NOT NULL,
    time TEXT NOT NULL,
    target INTEGER REFERENCES acts,  -- The act that this one undoes or accepts.
    is_undone INTEGER NOT NULL DEFAULT 0,
    translations TEXT NOT NULL  -- The summary in other languages, as a JSON object.
);
CREATE INDEX acts_by_kind ON acts (kind);
CREATE INDEX acts_undone ON acts (is_undone);
CREATE VIEW undone AS SELECT number FROM acts WHERE is_undone = 1;

-- The course's roster. The latest row for an id counts.
CREATE TABLE people (
    number INTEGER PRIMARY KEY,
    act INTEGER NOT NULL,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    role TEXT NOT NULL  -- 'student', or '' once the person has another id.
);

-- Work, marks and decisions belong to an identity, and ties say whose that is. So correcting who
-- someone is never touches their work.
CREATE TABLE identities (
    number INTEGER PRIMARY KEY,
    issuer TEXT NOT NULL,
    handle TEXT NOT NULL,
    name TEXT NOT NULL,
    assignment TEXT NOT NULL,  -- Empty if it holds for the whole course.
    label TEXT NOT NULL,  -- What it was called in a download.
    origin TEXT NOT NULL,  -- Which download that was.
    doubt TEXT NOT NULL  -- The key of a message for staff, if whose it is should be checked.
);

-- The rows of an identity's latest act count: one, several for a group, or a NULL for nobody.
CREATE TABLE ties (
    number INTEGER PRIMARY KEY,
    act INTEGER NOT NULL,
    identity INTEGER NOT NULL REFERENCES identities,
    student TEXT
);
CREATE INDEX ties_by_identity ON ties (identity);

CREATE TABLE decisions (
    number INTEGER PRIMARY KEY,
    act INTEGER NOT NULL,
    identity INTEGER NOT NULL REFERENCES identities,
    assignment TEXT NOT NULL,
    kind TEXT NOT NULL,
    value TEXT  -- NULL takes the decision back.
);

CREATE TABLE imports (
    act INTEGER PRIMARY KEY REFERENCES acts,
    size INTEGER NOT NULL,  -- How many submissions the download held, new or not.
    is_held INTEGER NOT NULL
);

CREATE TABLE attempts (
    number INTEGER PRIMARY KEY,
    act INTEGER NOT NULL,
    identity INTEGER NOT NULL REFERENCES identities,
    assignment TEXT NOT NULL,
    public_id TEXT NOT NULL UNIQUE,
    checksum TEXT NOT NULL,
    work TEXT NOT NULL,
    submitted_at TEXT,
    late INTEGER NOT NULL,
    recorded_at TEXT NOT NULL,
    revision INTEGER NOT NULL,
    details BLOB NOT NULL
);
CREATE INDEX attempts_by_identity ON attempts (assignment, identity);

CREATE TABLE IF NOT EXISTS contents (hash TEXT PRIMARY KEY, data BLOB NOT NULL);

CREATE TABLE files (
    attempt INTEGER NOT NULL REFERENCES attempts,
    position INTEGER NOT NULL,
    path TEXT NOT NULL,
    hash TEXT NOT NULL REFERENCES contents,
    PRIMARY KEY (attempt, position)
) WITHOUT ROWID;

-- An identity's attempts with the same files share one result.
CREATE TABLE results (
    number INTEGER PRIMARY KEY,
    assignment TEXT NOT NULL,
    identity INTEGER NOT NULL REFERENCES identities,
    checksum TEXT NOT NULL,
    is_public INTEGER NOT NULL,  -- From a run with no hidden test.
    tests TEXT NOT NULL,
    software TEXT NOT NULL,
    status TEXT NOT NULL,
    score REAL,
    outline_hash TEXT NOT NULL,
    result_hash TEXT NOT NULL,
    outline BLOB NOT NULL,
    result BLOB NOT NULL,
    UNIQUE (assignment, identity, checksum, is_public)
);

CREATE TABLE scores (
    result INTEGER NOT NULL REFERENCES results ON DELETE CASCADE,
    exercise TEXT NOT NULL,
    score REAL NOT NULL,
    max_score REAL NOT NULL,
    outcome TEXT NOT NULL,
    PRIMARY KEY (result, exercise)
) WITHOUT ROWID;

CREATE TABLE marks (
    number INTEGER PRIMARY KEY,
    act INTEGER NOT NULL REFERENCES acts,
    identity INTEGER NOT NULL REFERENCES identities,
    assignment TEXT NOT NULL,
    exercise TEXT NOT NULL,
    score REAL,
    reason TEXT NOT NULL,
    checksum TEXT,
    criteria TEXT NOT NULL
);
CREATE INDEX marks_by_identity ON marks (assignment, identity);

-- Comments that markers are no longer offered.
CREATE TABLE retired_comments (
    act INTEGER NOT NULL REFERENCES acts,
    exercise TEXT NOT NULL,
    comment TEXT NOT NULL
);

-- A student's request for a regrade. It is open while it has no reply.
CREATE TABLE requests (
    number INTEGER PRIMARY KEY,
    identity INTEGER NOT NULL REFERENCES identities,
    assignment TEXT NOT NULL,
    exercise TEXT NOT NULL,
    reason TEXT NOT NULL,
    time TEXT NOT NULL
);

CREATE TABLE replies (
    number INTEGER PRIMARY KEY,
    act INTEGER NOT NULL REFERENCES acts,
    request INTEGER NOT NULL REFERENCES requests,
    words TEXT NOT NULL
);
CREATE INDEX replies_by_request ON replies (request);

-- What staff set in the browser in the place of assignment.toml. The latest row for a key counts.
CREATE TABLE schedule (
    number INTEGER PRIMARY KEY,
    act INTEGER NOT NULL REFERENCES acts,
    assignment TEXT NOT NULL,
    key TEXT NOT NULL,  -- 'draft' or 'deadline'.
    written TEXT NOT NULL,  -- What the file said. The row holds only while it still does.
    value TEXT NOT NULL,
    is_outdated INTEGER NOT NULL
);

CREATE TABLE invitations (
    number INTEGER PRIMARY KEY,
    act INTEGER NOT NULL,
    token_hash TEXT NOT NULL UNIQUE,
    identity INTEGER NOT NULL REFERENCES identities
);

CREATE TABLE revocations (
    invitation INTEGER NOT NULL REFERENCES invitations,
    act INTEGER NOT NULL,
    PRIMARY KEY (invitation, act)
) WITHOUT ROWID;

CREATE TABLE sign_ins (
    number INTEGER PRIMARY KEY,
    cookie_hash TEXT NOT NULL UNIQUE,
    invitation INTEGER NOT NULL REFERENCES invitations,
    expires_at REAL NOT NULL
);
CREATE INDEX sign_ins_of_invitation ON sign_ins (invitation);

-- Each assignment's last spec that loaded, by which the service takes uploads during a broken edit.
CREATE TABLE specs (assignment TEXT PRIMARY KEY, spec BLOB NOT NULL);

-- The checksum of each file that `export` wrote. Only those are ever replaced.
CREATE TABLE exports (hash TEXT PRIMARY KEY);

CREATE TABLE cache (
    assignment TEXT NOT NULL,
    topic TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (assignment, topic, key)
);

-- The views are for people's own queries. This one tells whose each identity is now.
CREATE VIEW owners AS
SELECT identity, student FROM ties
WHERE student IS NOT NULL AND act = (
    SELECT act FROM ties AS later
    WHERE later.identity = ties.identity AND act NOT IN undone ORDER BY number DESC LIMIT 1
);

-- What the tests gave each student for each attempt, their group's included.
CREATE VIEW tested AS
WITH grouped AS (
    SELECT assignment, student, value, max(number) FROM decisions JOIN owners USING (identity)
    WHERE kind = 'group' AND act NOT IN undone GROUP BY assignment, student
)
SELECT DISTINCT attempts.assignment, coalesce(member.student, owners.student) AS student,
    attempts.number AS attempt, submitted_at, recorded_at, exercise, scores.score, max_score, outcome
FROM attempts
JOIN results USING (assignment, identity, checksum)
JOIN scores ON scores.result = results.number
JOIN owners USING (identity)
LEFT JOIN grouped AS own ON own.assignment = attempts.assignment AND own.student = owners.student
LEFT JOIN grouped AS member ON member.assignment = own.assignment AND member.value = own.value
WHERE attempts.act NOT IN undone;
