BEGIN TRANSACTION;
CREATE TABLE schedules (tenant TEXT, id TEXT, agent TEXT NOT NULL, revision INTEGER NOT NULL,
        next_at REAL, wake_at REAL, body TEXT NOT NULL, PRIMARY KEY (tenant, id));
INSERT INTO "schedules" VALUES('acme','7ac12613dc','desk',2,2209276800.0,2209276800.0,'{"id":"7ac12613dc","tenant":"acme","user":"ann","agent":"desk","name":"Report","prompt":"Send the report.","model":"house:large","settings":{"seed":2},"cron":"0 9 * * *","every":null,"at":null,"timezone":"Europe/Paris","missed":"once","created_at":"2040-01-01T12:00:00Z","created_by":"","paused":false,"next_at":"2040-01-04T08:00:00Z","last":{"at":"2040-01-03T08:00:00Z","run_id":"schedule-7ac12613dc-20400103T080000Z","session_id":"schedule-7ac12613dc-20400103T080000Z","status":"completed","detail":"","since":null,"manual":false},"earlier":[{"at":"2040-01-02T08:00:00Z","run_id":"","session_id":"","status":"skipped","detail":"missed","since":"2040-01-02T08:00:00Z","manual":false}],"edited_at":null,"skipped_at":"2040-01-02T08:00:00Z","skipped_because":"missed","revision":2}');
CREATE INDEX waking ON schedules (agent, wake_at);
COMMIT;
PRAGMA application_id = 1397574739;
PRAGMA user_version = 2;
