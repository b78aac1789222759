-- Format 1. Never edit a released format: add the next file, and a fixture.
-- Records are ASCII JSON kept as text, since jsonb refuses NUL and lone surrogates.
-- Each write to the journal is one statement, and may be sent again if its reply was lost.

CREATE TABLE seamline_format (version integer NOT NULL);
INSERT INTO seamline_format VALUES (1);

CREATE TABLE sessions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    root text COLLATE "C",
    created timestamptz NOT NULL DEFAULT clock_timestamp(),
    updated timestamptz NOT NULL DEFAULT clock_timestamp(),
    length integer NOT NULL,
    letters integer NOT NULL DEFAULT 0,
    metadata jsonb NOT NULL DEFAULT '{}',  -- each value is a string that holds JSON
    UNIQUE (tenant, name)
) WITH (fillfactor = 70);  -- room to update a row within its page, which touches no index
CREATE INDEX sessions_of_root ON sessions (tenant, root) WHERE root IS NOT NULL;

CREATE TABLE entries (session bigint, place integer, body text NOT NULL, PRIMARY KEY (session, place));

CREATE TABLE runs (
    id bigint GENERATED ALWAYS AS IDENTITY,
    tenant text COLLATE "C",
    name text COLLATE "C",
    session bigint NOT NULL,
    status text NOT NULL,
    body text NOT NULL,
    fence uuid NOT NULL,  -- with `serial`, keeps a delayed copy of an old commit from setting the status back
    serial bigint NOT NULL,
    PRIMARY KEY (tenant, name)
);
CREATE INDEX runs_in_order ON runs (tenant, id);
CREATE INDEX runs_of_session ON runs (session);

CREATE TABLE letters (
    session bigint,
    place integer,
    key text COLLATE "C" NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (session, place),
    UNIQUE (session, key)
);

CREATE TABLE leases (
    tenant text COLLATE "C",
    name text COLLATE "C",
    fence uuid NOT NULL UNIQUE,  -- never used twice; a write is allowed only while this table has it
    holder text NOT NULL,
    expires timestamptz NOT NULL,
    PRIMARY KEY (tenant, name)
) WITH (fillfactor = 50);

-- NULL if the lease is granted, else its holder and the seconds that it has left.
CREATE FUNCTION take_lease(_tenant text, _name text, _fence uuid, _holder text, _term interval)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    held record;
BEGIN
    LOOP
        SELECT *, xmax AS locker INTO held FROM leases WHERE tenant = _tenant AND name = _name;
        IF NOT FOUND THEN
            INSERT INTO leases VALUES (_tenant, _name, _fence, _holder, clock_timestamp() + _term)
            ON CONFLICT DO NOTHING;
            EXIT WHEN FOUND;
            CONTINUE;
        END IF;
        EXIT WHEN held.fence = _fence;
        IF held.expires <= clock_timestamp() THEN
            UPDATE leases SET fence = _fence, holder = _holder, expires = clock_timestamp() + _term
            WHERE fence = (
                SELECT fence FROM leases WHERE fence = held.fence AND expires <= clock_timestamp()
                FOR UPDATE SKIP LOCKED
            );
            EXIT WHEN FOUND;
            -- A holder that froze inside a transaction has the row locked. Ending its connection undoes that write.
            BEGIN
                PERFORM pg_terminate_backend(pid, 2000) FROM pg_stat_activity
                WHERE backend_xid = held.locker AND xact_start < clock_timestamp() - greatest(_term / 2, '1 second');
                IF FOUND THEN
                    PERFORM pg_stat_clear_snapshot();
                    CONTINUE;
                END IF;
            EXCEPTION WHEN insufficient_privilege THEN  -- another role's: it stays busy until that connection ends
            END;
        END IF;
        RETURN ARRAY[held.holder, greatest(0, ceil(extract(epoch FROM held.expires - clock_timestamp())))::text];
    END LOOP;
    RETURN NULL;
END $$;

-- The lease's row stays locked until the commit, so no takeover comes between the check and the write.
CREATE FUNCTION append(
    _fence uuid, _term interval, _name text, _start integer, _lines text,
    _run text, _status text, _row text, _serial bigint
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held leases;
    bodies text[] := string_to_array(_lines, E'\n');
    total integer := _start + cardinality(bodies);
    _session bigint;
    _root text;
    filled integer;
BEGIN
    SELECT * INTO held FROM leases WHERE fence = _fence FOR UPDATE;
    IF NOT FOUND THEN
        RAISE SQLSTATE 'SL001';
    ELSIF held.expires < clock_timestamp() + _term / 2 THEN
        UPDATE leases SET expires = clock_timestamp() + _term WHERE fence = _fence;
    END IF;

    UPDATE sessions SET length = total, updated = clock_timestamp()
    WHERE tenant = held.tenant AND name = _name AND coalesce(root, name) = held.name
        AND length = _start AND total > _start
    RETURNING id, _start INTO _session, filled;
    IF NOT FOUND THEN  -- a new session, a repeat, or a mistake
        SELECT id, coalesce(root, name), length INTO _session, _root, filled
        FROM sessions WHERE tenant = held.tenant AND name = _name;
        filled := coalesce(filled, 0);
        IF _root <> held.name OR _start NOT BETWEEN 0 AND filled THEN
            RAISE SQLSTATE 'SL002';
        ELSIF total = 0 AND _session IS NULL THEN
            RETURN;
        ELSIF _session IS NULL THEN
            INSERT INTO sessions (tenant, name, root, length)
            VALUES (held.tenant, _name, nullif(held.name, _name), total)
            ON CONFLICT DO NOTHING RETURNING id INTO _session;
            IF NOT FOUND THEN
                RAISE SQLSTATE 'SL002';
            END IF;
        ELSIF total > filled THEN
            UPDATE sessions SET length = total, updated = clock_timestamp() WHERE id = _session;
        END IF;
    END IF;
    INSERT INTO entries
    SELECT _session, filled + n - 1, body FROM unnest(bodies[filled - _start + 1:]) WITH ORDINALITY AS given (body, n);

    IF _run IS NOT NULL THEN
        INSERT INTO runs AS known (tenant, name, session, status, body, fence, serial)
        VALUES (held.tenant, _run, _session, _status, _row, _fence, _serial)
        ON CONFLICT (tenant, name) DO UPDATE SET status = _status, body = _row, fence = _fence, serial = _serial
        WHERE known.session = _session AND (known.fence <> _fence OR known.serial < _serial);
        IF NOT FOUND THEN
            PERFORM FROM runs WHERE tenant = held.tenant AND name = _run AND session = _session;
            IF NOT FOUND THEN
                RAISE SQLSTATE 'SL003';
            END IF;
        END IF;
    END IF;
END $$;

CREATE FUNCTION erase(_fence uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held leases;
    gone bigint[];
BEGIN
    SELECT * INTO held FROM leases WHERE fence = _fence FOR UPDATE;
    IF NOT FOUND THEN
        RAISE SQLSTATE 'SL001';
    END IF;
    WITH deleted AS (
        DELETE FROM sessions WHERE tenant = held.tenant AND (name = held.name OR root = held.name) RETURNING id
    ) SELECT array_agg(id) INTO gone FROM deleted;
    DELETE FROM entries WHERE session = ANY (gone);
    DELETE FROM runs WHERE session = ANY (gone);
    DELETE FROM letters WHERE session = ANY (gone);
END $$;

-- The letter that has the key, or NULL without such a session. The row lock makes letters visible in their order.
CREATE FUNCTION post(_tenant text, _name text, _key text, _body text, _topic text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _session bigint;
    _place integer;
    standing text;
BEGIN
    SELECT id, letters INTO _session, _place FROM sessions WHERE tenant = _tenant AND name = _name FOR UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    SELECT body INTO standing FROM letters WHERE session = _session AND key = _key;
    IF FOUND THEN
        RETURN standing;
    END IF;
    INSERT INTO letters VALUES (_session, _place, _key, _body);
    UPDATE sessions SET letters = _place + 1 WHERE id = _session;
    PERFORM pg_notify(current_schema(), _topic);
    RETURN '';  -- the one that was given
END $$;

-- Receipts, for the writes that would otherwise count twice if they were sent twice.

CREATE TABLE receipts (id uuid PRIMARY KEY, at timestamptz NOT NULL DEFAULT clock_timestamp());
CREATE INDEX receipts_by_age ON receipts (at);

CREATE FUNCTION first_time(_id uuid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM receipts WHERE id = ANY (ARRAY(
        SELECT id FROM receipts WHERE at < now() - interval '1 day' ORDER BY at LIMIT 10 FOR UPDATE SKIP LOCKED
    ));
    INSERT INTO receipts VALUES (_id) ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

-- The spending ledger. Money is `numeric`, so sums are exact.

CREATE TABLE charges (
    tenant text COLLATE "C",
    day text COLLATE "C",
    session text COLLATE "C",
    model text COLLATE "C",
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    requests bigint NOT NULL,
    cost_usd numeric(30, 9) NOT NULL,
    unpriced bigint NOT NULL,
    PRIMARY KEY (tenant, day, session, model)
);

CREATE TABLE totals (
    tenant text COLLATE "C",
    scope text COLLATE "C",
    key text COLLATE "C",
    usd numeric(30, 9) NOT NULL,
    PRIMARY KEY (tenant, scope, key)
);

CREATE TABLE holds (
    id text COLLATE "C" PRIMARY KEY,
    tenant text COLLATE "C" NOT NULL,
    session text COLLATE "C" NOT NULL,
    day text COLLATE "C" NOT NULL,
    usd numeric(30, 9) NOT NULL,
    expires timestamptz NOT NULL
);
CREATE INDEX holds_of_tenant ON holds (tenant);

CREATE FUNCTION settle(_receipt uuid, _charges json, _release json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT first_time(_receipt) THEN
        RETURN;
    END IF;
    INSERT INTO charges AS known
    SELECT tenant, day, session, model, sum(input_tokens), sum(output_tokens), sum(reasoning_tokens),
        sum(cache_read_tokens), sum(cache_write_tokens), sum(requests), sum(cost_usd), sum(unpriced)
    FROM json_populate_recordset(NULL::charges, _charges) GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
    ON CONFLICT (tenant, day, session, model) DO UPDATE SET
        input_tokens = known.input_tokens + excluded.input_tokens,
        output_tokens = known.output_tokens + excluded.output_tokens,
        reasoning_tokens = known.reasoning_tokens + excluded.reasoning_tokens,
        cache_read_tokens = known.cache_read_tokens + excluded.cache_read_tokens,
        cache_write_tokens = known.cache_write_tokens + excluded.cache_write_tokens,
        requests = known.requests + excluded.requests,
        cost_usd = known.cost_usd + excluded.cost_usd,
        unpriced = known.unpriced + excluded.unpriced;
    INSERT INTO totals AS known
    SELECT tenant, scope, key, sum(cost_usd)
    FROM json_populate_recordset(NULL::charges, _charges),
        LATERAL (VALUES ('session', session), ('day', day), ('tenant', '')) AS scopes (scope, key)
    WHERE cost_usd <> 0 GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
    ON CONFLICT (tenant, scope, key) DO UPDATE SET usd = known.usd + excluded.usd;
    DELETE FROM holds WHERE id = ANY (ARRAY(SELECT json_array_elements_text(_release)));
END $$;

-- Schedules.

CREATE TABLE schedules (
    tenant text COLLATE "C",
    id text COLLATE "C",
    agent text COLLATE "C" NOT NULL,
    revision bigint NOT NULL,
    next_at timestamptz,
    wake_at timestamptz,
    body text NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX schedules_waking ON schedules (agent, wake_at);

CREATE FUNCTION add_schedule(_given json, _limit bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    given schedules := json_populate_record(NULL::schedules, _given);
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext(current_schema() || ' schedules'), hashtext(given.tenant));
    INSERT INTO schedules SELECT given.*
    WHERE (SELECT count(next_at) FROM schedules WHERE tenant = given.tenant AND agent = given.agent) < _limit
    ON CONFLICT DO NOTHING;
    RETURN EXISTS (SELECT FROM schedules WHERE tenant = given.tenant AND id = given.id);
END $$;

CREATE FUNCTION replace_schedule(_receipt uuid, _given json) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    given schedules := json_populate_record(NULL::schedules, _given);
BEGIN
    UPDATE schedules SET revision = given.revision, next_at = given.next_at, wake_at = given.wake_at, body = given.body
    WHERE tenant = given.tenant AND id = given.id AND revision = given.revision - 1;
    IF FOUND THEN
        PERFORM first_time(_receipt);
    END IF;
    RETURN EXISTS (SELECT FROM receipts WHERE id = _receipt);
END $$;
