-- Format 2: owners, attachments, snapshots, the search index, and letters that can be erased.
-- Nothing of format 1 changes its meaning, so a process that is still connected can finish its runs.

ALTER TABLE sessions ADD COLUMN stale boolean NOT NULL DEFAULT true;  -- whether the search index lacks something of it
CREATE INDEX stale_sessions ON sessions (tenant) WHERE stale;
ALTER TABLE sessions ADD COLUMN owner text COLLATE "C";
CREATE INDEX sessions_of_owner ON sessions (tenant, owner) WHERE owner IS NOT NULL;
DROP INDEX runs_of_session;
CREATE INDEX runs_of_session ON runs (session, id);
CREATE INDEX runs_by_status ON runs (tenant, status, id) WHERE status <> 'completed';

CREATE FUNCTION mark_stale() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.stale := true;
    RETURN NEW;
END $$;
CREATE TRIGGER changed BEFORE UPDATE OF length, metadata ON sessions
FOR EACH ROW WHEN (NOT OLD.stale) EXECUTE FUNCTION mark_stale();

-- A large image or file is kept once, by a digest of its tenant and its data, for as long as any session uses it.
CREATE TABLE attachments (digest text COLLATE "C" PRIMARY KEY, body text NOT NULL);
CREATE TABLE attachment_uses (
    session bigint REFERENCES sessions ON DELETE CASCADE,
    digest text COLLATE "C" REFERENCES attachments,
    PRIMARY KEY (session, digest)
);
CREATE INDEX uses_of_attachment ON attachment_uses (digest);

-- This and `drop_unused` both lock the attachment's row, so that neither misses what the other has done.
CREATE FUNCTION keep_attachments(_session bigint, _given json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    given record;
BEGIN
    FOR given IN SELECT * FROM json_each_text(_given) WHERE _session IS NOT NULL ORDER BY key LOOP
        INSERT INTO attachments VALUES (given.key, given.value)
        ON CONFLICT (digest) DO UPDATE SET body = excluded.body WHERE false;
        INSERT INTO attachment_uses VALUES (_session, given.key) ON CONFLICT DO NOTHING;
    END LOOP;
END $$;

CREATE FUNCTION drop_unused() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM FROM attachments WHERE digest = OLD.digest FOR UPDATE;
    DELETE FROM attachments
    WHERE digest = OLD.digest AND NOT EXISTS (SELECT FROM attachment_uses WHERE digest = OLD.digest);
    RETURN NULL;
END $$;
CREATE TRIGGER released AFTER DELETE ON attachment_uses FOR EACH ROW EXECUTE FUNCTION drop_unused();

-- `append`, for entries that name their session's owner or have attachments.
CREATE FUNCTION append_with(
    _fence uuid, _term interval, _name text, _start integer, _lines text,
    _run text, _status text, _row text, _serial bigint, _owner text, _attachments json
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _session bigint;
BEGIN
    PERFORM append(_fence, _term, _name, _start, _lines, _run, _status, _row, _serial);
    SELECT id INTO _session FROM sessions
    WHERE tenant = (SELECT tenant FROM leases WHERE fence = _fence) AND name = _name;
    UPDATE sessions SET owner = _owner WHERE id = _session AND owner IS NULL AND _owner <> '';
    PERFORM keep_attachments(_session, _attachments);
END $$;

CREATE TABLE snapshots (session bigint PRIMARY KEY REFERENCES sessions ON DELETE CASCADE, body text NOT NULL);

CREATE TABLE vocabularies (
    session bigint PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    tenant text COLLATE "C" NOT NULL,
    updated timestamptz NOT NULL,
    length integer NOT NULL,
    words text COLLATE "C" NOT NULL,
    keys integer[] NOT NULL
);
CREATE INDEX vocabularies_in_order ON vocabularies (tenant, updated, session);
CREATE INDEX vocabularies_by_key ON vocabularies USING gin (keys);

-- The statistics may date from when most sessions were stale. A plain index scan also prunes those that no longer are.
CREATE FUNCTION stale_sessions(_tenant text) RETURNS SETOF bigint LANGUAGE sql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS 'SELECT id FROM sessions WHERE tenant = _tenant AND stale';

-- A session that changed or went since it was read stays stale, or stays away.
CREATE FUNCTION index_sessions(_given json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    given record;
    _tenant text;
BEGIN
    FOR given IN
        SELECT * FROM json_to_recordset(_given)
        AS listed (session bigint, updated timestamptz, length integer, metadata text, words text, keys text)
        ORDER BY session
    LOOP
        SELECT tenant INTO _tenant FROM sessions WHERE id = given.session FOR KEY SHARE;
        CONTINUE WHEN NOT FOUND;
        INSERT INTO vocabularies AS known
        VALUES (given.session, _tenant, given.updated, given.length, given.words, given.keys::integer[])
        ON CONFLICT (session) DO UPDATE
        SET updated = excluded.updated, length = excluded.length, words = excluded.words, keys = excluded.keys
        WHERE known.length <= excluded.length;
        IF FOUND THEN
            UPDATE sessions SET stale = (length <> given.length OR metadata <> given.metadata::jsonb)
            WHERE id = given.session;
        END IF;
    END LOOP;
END $$;

-- New keys wait in a list that every search reads whole. Only the index's owner may merge it.
CREATE FUNCTION merge_keys() RETURNS bigint LANGUAGE sql SECURITY DEFINER SET search_path FROM CURRENT
RETURN gin_clean_pending_list('vocabularies_by_key');

-- The index gives all the matches of a word at once, which is slow for a common one. So the latest sessions are tried
-- first. The settings keep the planner, which knows nothing of either case, from choosing otherwise.
CREATE FUNCTION search(_tenant text, _parts text[], _keys integer[], _large_keys integer[], _count bigint)
RETURNS SETOF text LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    found_ids bigint[];
BEGIN
    found_ids := ARRAY(
        SELECT session FROM (
            SELECT session, words FROM vocabularies WHERE tenant = _tenant
            ORDER BY updated DESC, session DESC LIMIT 4 * _count
        ) AS latest
        WHERE NOT EXISTS (SELECT FROM unnest(_parts) AS part WHERE strpos(words, part) = 0) LIMIT _count
    );
    IF cardinality(found_ids) < _count THEN
        found_ids := ARRAY(
            WITH candidates AS MATERIALIZED (
                SELECT session, tenant, updated, words FROM vocabularies WHERE keys @> _keys OR keys @> _large_keys
            )
            SELECT session FROM (
                SELECT * FROM candidates WHERE tenant = _tenant ORDER BY updated DESC, session DESC OFFSET 0
            ) AS sorted
            WHERE NOT EXISTS (SELECT FROM unnest(_parts) AS part WHERE strpos(words, part) = 0) LIMIT _count
        );
    END IF;
    RETURN QUERY
    SELECT (SELECT name FROM sessions WHERE id = hit) FROM unnest(found_ids) WITH ORDINALITY AS hits (hit, n) ORDER BY n;
END $$;

-- The id of a lease's session, or NULL if it has none yet. No takeover comes before the caller's commit.
CREATE FUNCTION leased_session(_fence uuid) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    held leases;
BEGIN
    SELECT * INTO held FROM leases WHERE fence = _fence FOR UPDATE;
    IF NOT FOUND THEN
        RAISE SQLSTATE 'SL001';
    END IF;
    RETURN (SELECT id FROM sessions WHERE tenant = held.tenant AND name = held.name);
END $$;

CREATE FUNCTION keep_snapshot(_fence uuid, _body text, _attachments json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _session bigint := leased_session(_fence);
BEGIN
    INSERT INTO snapshots SELECT _session, _body WHERE _session IS NOT NULL
    ON CONFLICT (session) DO UPDATE SET body = excluded.body;
    PERFORM keep_attachments(_session, _attachments);
END $$;

CREATE FUNCTION replace_letters(_fence uuid, _letters json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _session bigint := leased_session(_fence);
    given record;
BEGIN
    FOR given IN SELECT * FROM json_each_text(_letters) LOOP
        UPDATE letters SET body = given.value WHERE session = _session AND key = given.key;
    END LOOP;
END $$;

-- For moving a deleted session's charges.
CREATE INDEX charges_of_session ON charges (tenant, session);

-- The ledger's totals for each user. `owner` is a digest, not a name.
ALTER TABLE holds ADD COLUMN owner text COLLATE "C" NOT NULL DEFAULT '';

CREATE FUNCTION settle_with_users(_receipt uuid, _charges json, _release json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT first_time(_receipt) THEN
        RETURN;
    END IF;
    PERFORM settle(gen_random_uuid(), _charges, _release);
    INSERT INTO totals AS known
    SELECT tenant, scope, key, sum(cost_usd)
    FROM json_to_recordset(_charges) AS given (tenant text, day text, owner text, cost_usd numeric(30, 9)),
        LATERAL (VALUES ('user', owner), ('user_day', owner || ' ' || day)) AS scopes (scope, key)
    WHERE cost_usd <> 0 AND owner <> '' GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
    ON CONFLICT (tenant, scope, key) DO UPDATE SET usd = known.usd + excluded.usd;
END $$;

-- Whoever may use the sessions may use the new tables.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_class, aclexplode(relacl) WHERE oid = 'sessions'::regclass
    LOOP
        EXECUTE format(
            'GRANT %s ON attachments, attachment_uses, snapshots, vocabularies TO %s',
            granted.privilege_type, granted.role
        );
    END LOOP;
END $$;

UPDATE seamline_format SET version = 2;
