BEGIN TRANSACTION;
CREATE TABLE charges (tenant TEXT, day TEXT, session TEXT, model TEXT,
        input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL, reasoning_tokens INTEGER NOT NULL, cache_read_tokens INTEGER NOT NULL, cache_write_tokens INTEGER NOT NULL, requests INTEGER NOT NULL, nanousd INTEGER NOT NULL, unpriced INTEGER NOT NULL,
        PRIMARY KEY (tenant, day, session, model)) WITHOUT ROWID;
INSERT INTO "charges" VALUES('','2026-01-01','one','openai:a',2000,200,0,800,0,2,500000000,0);
INSERT INTO "charges" VALUES('','2026-01-02','one','openai:a',1000,100,0,0,0,1,250000000,0);
INSERT INTO "charges" VALUES('','2026-01-02','two','acme:b',100,10,0,0,0,1,0,1);
CREATE TABLE holds (id TEXT, tenant TEXT, scope TEXT, key TEXT, nanousd INTEGER NOT NULL, expires REAL NOT NULL,
        PRIMARY KEY (id, scope)) WITHOUT ROWID;
CREATE TABLE totals (tenant TEXT, scope TEXT, key TEXT, nanousd INTEGER NOT NULL,
        PRIMARY KEY (tenant, scope, key)) WITHOUT ROWID;
INSERT INTO "totals" VALUES('','day','2026-01-01',500000000);
INSERT INTO "totals" VALUES('','day','2026-01-02',250000000);
INSERT INTO "totals" VALUES('','session','one',750000000);
INSERT INTO "totals" VALUES('','tenant','',750000000);
COMMIT;
PRAGMA application_id = 1397574722;
PRAGMA user_version = 1;
