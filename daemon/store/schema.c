#include "daemon/store/schema.h"

enum { APPLICATION_ID = 0x6C61746E }; // "latn"

// Migration N takes a store from version N to N + 1. Never change one that has been released: add another.
static const char *const MIGRATIONS[] = {
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value) WITHOUT ROWID;"

    "CREATE TABLE submissions ("
    " id INTEGER PRIMARY KEY AUTOINCREMENT, submitter TEXT NOT NULL, key TEXT, digest TEXT NOT NULL,"
    " is_batch BOOLEAN NOT NULL, attached BOOLEAN NOT NULL, trace BOOLEAN NOT NULL, model TEXT NOT NULL,"
    " fingerprint TEXT NOT NULL, precision TEXT NOT NULL, plan JSON TEXT NOT NULL, seed SEED INTEGER NOT NULL,"
    " row_count INTEGER NOT NULL, sample_count INTEGER NOT NULL, first_job INTEGER, last_job INTEGER,"
    " submitted_at REAL NOT NULL, touched_at REAL NOT NULL, UNIQUE (submitter, key));"
    "CREATE INDEX attached_submissions ON submissions (digest) WHERE attached;"

    "CREATE TABLE rows ("
    " submission INTEGER NOT NULL REFERENCES submissions ON DELETE CASCADE, row INTEGER NOT NULL,"
    " job JSON TEXT NOT NULL, files JSON TEXT, source TEXT, PRIMARY KEY (submission, row));"

    "CREATE TABLE inputs ("
    " submission INTEGER NOT NULL REFERENCES submissions ON DELETE CASCADE, file TEXT NOT NULL, size INTEGER NOT NULL,"
    " PRIMARY KEY (submission, file)) WITHOUT ROWID;"
    "CREATE INDEX inputs_by_file ON inputs (file);"

    "CREATE TABLE jobs ("
    " id INTEGER PRIMARY KEY AUTOINCREMENT, submission INTEGER NOT NULL, row INTEGER NOT NULL, sample INTEGER NOT NULL,"
    " seed SEED INTEGER, kernels TEXT NOT NULL, submitter TEXT NOT NULL, priority INTEGER NOT NULL,"
    " turn INTEGER NOT NULL, state TEXT NOT NULL DEFAULT 'queued', attempts INTEGER NOT NULL DEFAULT 0,"
    " deaths INTEGER NOT NULL DEFAULT 0, suspect BOOLEAN NOT NULL DEFAULT 0, progress REAL NOT NULL DEFAULT 0,"
    " seconds REAL NOT NULL DEFAULT 0, bytes INTEGER NOT NULL DEFAULT 0, started_at REAL, ended_at REAL,"
    " error TEXT, cause TEXT, results JSON TEXT, notices JSON TEXT, stages JSON TEXT);"
    "CREATE INDEX jobs_by_state ON jobs (state, id);"
    "CREATE INDEX queue ON jobs (priority DESC, turn, id) WHERE state = 'queued';"
    "CREATE INDEX turns ON jobs (submitter, priority, turn) WHERE state = 'queued';"

    "CREATE TABLE clocks (priority INTEGER PRIMARY KEY, turn INTEGER NOT NULL);"

    "CREATE TABLE checkpoints ("
    " job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, header BLOB NOT NULL, tensors BLOB NOT NULL,"
    " text BLOB NOT NULL);"

    "CREATE TABLE endings ("
    " number INTEGER PRIMARY KEY AUTOINCREMENT, job INTEGER NOT NULL UNIQUE REFERENCES jobs ON DELETE CASCADE);"
    "CREATE TRIGGER job_ended AFTER UPDATE OF ended_at ON jobs BEGIN"
    " DELETE FROM endings WHERE job = new.id;"
    " INSERT INTO endings (job) SELECT new.id WHERE new.ended_at IS NOT NULL;"
    "END;"

    "CREATE TABLE tallies ("
    " submission INTEGER, state TEXT, jobs INTEGER NOT NULL, bytes INTEGER NOT NULL,"
    " PRIMARY KEY (submission, state)) WITHOUT ROWID;"
    "CREATE TRIGGER job_moved AFTER UPDATE OF state ON jobs BEGIN"
    " UPDATE tallies SET jobs = jobs - 1, bytes = bytes - old.bytes WHERE submission = 0 AND state = old.state;"
    " UPDATE tallies SET jobs = jobs - 1, bytes = bytes - old.bytes"
    "  WHERE submission = old.submission AND state = old.state;"
    " INSERT INTO tallies VALUES (0, new.state, 1, new.bytes), (new.submission, new.state, 1, new.bytes)"
    "  ON CONFLICT DO UPDATE SET jobs = jobs + 1, bytes = bytes + new.bytes;"
    "END;"
    "CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN"
    " UPDATE tallies SET jobs = jobs - 1, bytes = bytes - old.bytes"
    "  WHERE submission IN (0, old.submission) AND state = old.state;"
    "END;",

    "CREATE TABLE keys ("
    " name TEXT PRIMARY KEY COLLATE NOCASE, kind TEXT NOT NULL, key TEXT NOT NULL UNIQUE, created_at REAL NOT NULL);",

    "ALTER TABLE keys ADD all_jobs BOOLEAN NOT NULL DEFAULT 1;"

    "ALTER TABLE submissions ADD accepted BOOLEAN NOT NULL DEFAULT 1;"
    "ALTER TABLE submissions ADD owner INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE submissions ADD interleaved BOOLEAN NOT NULL DEFAULT 0;"
    "ALTER TABLE submissions ADD keep BOOLEAN NOT NULL DEFAULT 1;"
    "ALTER TABLE submissions ADD kept_until REAL NOT NULL DEFAULT 0;"
    "ALTER TABLE submissions ADD removable_bytes INTEGER;"
    "UPDATE submissions SET removable_bytes = (SELECT total(bytes) FROM tallies WHERE submission = id)"
    " + (SELECT total(size) FROM inputs WHERE submission = id) WHERE NOT EXISTS (SELECT 1 FROM tallies"
    " WHERE submission = id AND jobs > 0 AND state NOT IN ('collected', 'failed', 'cancelled'));"
    "CREATE INDEX unaccepted_submissions ON submissions (first_job) WHERE NOT accepted;"
    "CREATE INDEX transient_submissions ON submissions (id) WHERE NOT keep;"
    "CREATE INDEX removable_submissions ON submissions (touched_at, removable_bytes) WHERE removable_bytes IS NOT NULL;"

    "CREATE TABLE uploads ("
    " file TEXT NOT NULL, owner INTEGER NOT NULL, size INTEGER NOT NULL, unclaimed INTEGER NOT NULL,"
    " uploaded_at REAL NOT NULL, PRIMARY KEY (file, owner)) WITHOUT ROWID;"
    "CREATE INDEX unclaimed_uploads ON uploads (uploaded_at) WHERE unclaimed > 0;"
    "INSERT INTO uploads SELECT file, 0, size, 0, 0 FROM inputs GROUP BY file;"

    "ALTER TABLE jobs ADD is_answer BOOLEAN NOT NULL DEFAULT 0;"
    "UPDATE jobs SET is_answer = 1 WHERE (SELECT plan ->> ('$.tasks.' || (job ->> 'task') || '.output') FROM "
    "submissions"
    " JOIN rows ON rows.submission = submissions.id WHERE submissions.id = jobs.submission AND rows.row = jobs.row"
    " AND json_valid(plan) AND json_valid(job)) = 'text';"
    "CREATE INDEX answers ON jobs (priority, turn, id) WHERE state = 'queued' AND is_answer;"

    "ALTER TABLE jobs ADD owner INTEGER NOT NULL DEFAULT 0;"
    "CREATE INDEX jobs_by_owner ON jobs (owner, id) WHERE owner != 0;"
    "CREATE INDEX jobs_by_owner_and_state ON jobs (owner, state, id) WHERE owner != 0;"
    "CREATE TRIGGER owned_job_moved AFTER UPDATE OF state ON jobs WHEN old.owner != 0 BEGIN"
    " UPDATE tallies SET jobs = jobs - 1, bytes = bytes - old.bytes WHERE submission = -old.owner AND state = "
    "old.state;"
    " INSERT INTO tallies VALUES (-new.owner, new.state, 1, new.bytes)"
    "  ON CONFLICT DO UPDATE SET jobs = jobs + 1, bytes = bytes + new.bytes;"
    "END;"
    "DROP TRIGGER job_removed;"
    "CREATE TRIGGER job_removed AFTER DELETE ON jobs"
    " WHEN (SELECT accepted FROM submissions WHERE id = old.submission) BEGIN"
    " UPDATE tallies SET jobs = jobs - 1, bytes = bytes - old.bytes"
    "  WHERE submission IN (0, old.submission, -old.owner) AND state = old.state;"
    "END;"

    "CREATE TABLE variants ("
    " id INTEGER PRIMARY KEY, submission INTEGER NOT NULL REFERENCES submissions ON DELETE CASCADE,"
    " model TEXT NOT NULL, precision TEXT NOT NULL, fingerprint TEXT NOT NULL, plan JSON TEXT NOT NULL,"
    " adapters JSON TEXT, UNIQUE (submission, model, precision, adapters));"
    "INSERT INTO variants SELECT id, id, model, precision, fingerprint, plan, NULL FROM submissions;"
    "ALTER TABLE submissions DROP model;"
    "ALTER TABLE submissions DROP precision;"
    "ALTER TABLE submissions DROP fingerprint;"
    "ALTER TABLE submissions DROP plan;"
    "ALTER TABLE jobs ADD variant INTEGER NOT NULL DEFAULT 0;"
    "UPDATE jobs SET variant = submission;"
    "CREATE INDEX queued_by_variant ON jobs (variant, id) WHERE state = 'queued';"

    "ALTER TABLE submissions ADD label TEXT;"
    "ALTER TABLE submissions ADD sweep JSON TEXT;"
    "CREATE INDEX batches ON submissions (id, owner) WHERE is_batch;"
    "ALTER TABLE rows ADD sweep JSON TEXT;"
    "ALTER TABLE rows ADD source_row INTEGER;"

    "ALTER TABLE jobs ADD logprob_sum REAL;"
    "ALTER TABLE jobs ADD token_count INTEGER;"

    "ALTER TABLE jobs ADD has_segments BOOLEAN NOT NULL DEFAULT 0;"
    "CREATE INDEX jobs_with_segments ON jobs (seed, owner, id) WHERE has_segments;"

    "CREATE TABLE deletions (folder TEXT NOT NULL, name TEXT NOT NULL);",
};

bool schema_upgrade(Database *db, const char *path, Error *error) {
    int64_t version = db_int(db, "PRAGMA user_version", NULL);
    bool is_empty = db_int(db, "SELECT count(*) FROM sqlite_master", NULL) == 0;
    if (!is_empty && db_int(db, "PRAGMA application_id", NULL) != APPLICATION_ID)
        fault(db_error(db), "%s is another program's database; give latentd a state folder of its own", path);
    if (version < 0 || version > COUNT_OF(MIGRATIONS))
        fault(db_error(db),
              "%s has version %d, from a later release than this one, which reads up to %d; upgrade latentd", path,
              (int)version, COUNT_OF(MIGRATIONS));
    if (is_empty) db_script(db, "PRAGMA auto_vacuum = FULL"); // so that removing jobs frees disk space
    db_script(db, "PRAGMA journal_mode = WAL; SELECT count(*) FROM sqlite_master"); // the read creates the log's file
    if (db_failed(db) || version == COUNT_OF(MIGRATIONS)) return db_finish(db, error);
    db_begin(db);
    for (; version < COUNT_OF(MIGRATIONS); version++) db_script(db, MIGRATIONS[version]);
    OWNED_TEXT char *stamp =
        must_format("PRAGMA application_id = %d; PRAGMA user_version = %d", APPLICATION_ID, (int)version);
    db_script(db, stamp);
    return db_commit(db, error);
}
