"""The gradebook's tables. A change is a new migration at the end, never an edit to an old one.

Work, marks and extensions belong to an account, and an account points at a student. So
when a roster gives someone another id, one row changes, and a corrected roster undoes it.
"""

MIGRATIONS = [
    """
    CREATE TABLE accounts (
        number INTEGER PRIMARY KEY,
        assignment TEXT NOT NULL,
        source TEXT NOT NULL,
        handle TEXT NOT NULL,
        student TEXT NOT NULL,
        name TEXT NOT NULL,
        UNIQUE (assignment, handle, source)
    );
    CREATE INDEX accounts_by_student ON accounts (assignment, student);

    CREATE TABLE attempts (
        number INTEGER PRIMARY KEY,
        public_id TEXT NOT NULL UNIQUE,
        account INTEGER NOT NULL REFERENCES accounts,
        checksum TEXT NOT NULL,
        submitted_at TEXT,
        late INTEGER NOT NULL,
        recorded_at TEXT NOT NULL,
        revision INTEGER NOT NULL,
        details BLOB NOT NULL
    );
    CREATE INDEX attempts_by_account ON attempts (account);

    CREATE TABLE contents (hash TEXT PRIMARY KEY, data BLOB NOT NULL);

    CREATE TABLE files (
        attempt INTEGER NOT NULL REFERENCES attempts,
        position INTEGER NOT NULL,
        path TEXT NOT NULL,
        hash TEXT NOT NULL REFERENCES contents,
        PRIMARY KEY (attempt, position)
    ) WITHOUT ROWID;

    CREATE TABLE results (
        account INTEGER NOT NULL REFERENCES accounts,
        checksum TEXT NOT NULL,
        tests TEXT NOT NULL,
        software TEXT NOT NULL,
        status TEXT NOT NULL,
        digest TEXT NOT NULL,
        outline BLOB NOT NULL,
        result BLOB NOT NULL,
        PRIMARY KEY (account, checksum)
    );

    CREATE TABLE marks (
        number INTEGER PRIMARY KEY,
        account INTEGER NOT NULL REFERENCES accounts,
        exercise TEXT NOT NULL,
        score REAL,
        reason TEXT NOT NULL,
        author TEXT NOT NULL,
        set_at TEXT NOT NULL,
        checksum TEXT,
        criteria TEXT NOT NULL
    );
    CREATE INDEX marks_by_account ON marks (account);

    CREATE TABLE extensions (
        number INTEGER PRIMARY KEY,
        account INTEGER NOT NULL REFERENCES accounts,
        until TEXT,
        author TEXT NOT NULL,
        set_at TEXT NOT NULL
    );
    CREATE INDEX extensions_by_account ON extensions (account);

    CREATE TABLE releases (
        number INTEGER PRIMARY KEY,
        assignment TEXT NOT NULL,
        released INTEGER NOT NULL,
        author TEXT NOT NULL,
        set_at TEXT NOT NULL
    );

    CREATE TABLE invitations (
        number INTEGER PRIMARY KEY,
        token_hash TEXT NOT NULL UNIQUE,
        person TEXT NOT NULL,
        is_staff INTEGER NOT NULL,
        details BLOB NOT NULL,
        revoked_at TEXT
    );
    CREATE INDEX invitations_by_person ON invitations (person);

    CREATE TABLE sign_ins (
        number INTEGER PRIMARY KEY,
        cookie_hash TEXT NOT NULL UNIQUE,
        invitation INTEGER NOT NULL REFERENCES invitations,
        expires_at REAL NOT NULL
    );
    CREATE INDEX sign_ins_by_invitation ON sign_ins (invitation);

    CREATE TABLE memos (
        assignment TEXT NOT NULL,
        topic TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (assignment, topic, key)
    );
    """,
]
