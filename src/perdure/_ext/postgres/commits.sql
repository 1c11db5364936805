-- How writes are counted and checked against each other; see conflicts.py. Safe to repeat.

-- Each commit counts in one of these rows, so that commits rarely wait for each other. Their sums, added to
-- the numbers in `state`, grow with every commit that a snapshot sees.
CREATE TABLE IF NOT EXISTS counters (
    slot integer PRIMARY KEY,
    change bigint NOT NULL DEFAULT 0,
    edition bigint NOT NULL DEFAULT 0
);
INSERT INTO counters SELECT generate_series(1, 16) ON CONFLICT DO NOTHING;

-- One for each recent commit. The token tells a disconnected client that its write was committed.
CREATE TABLE IF NOT EXISTS receipts (
    slot integer NOT NULL,
    edition bigint NOT NULL,
    token bigint NOT NULL,
    written bigint[],  -- Null stands for everything.
    PRIMARY KEY (slot, edition)
);
ALTER TABLE receipts ALTER written SET STATISTICS 0;

CREATE SEQUENCE IF NOT EXISTS record_keys;
CREATE SEQUENCE IF NOT EXISTS passage_keys;

-- Every transaction starts with this. As a function it keeps its plan, even behind a pooler. The model is text,
-- because a script does not use the binary format. The columns of `state` that are no longer kept up are
-- there for older clients, which read them and so learn that the format is too new.
CREATE OR REPLACE FUNCTION read_state() RETURNS TABLE (format integer, store text, change bigint, edition bigint,
    catalogue bigint, last_record bigint, last_passage bigint, last_space bigint, model_space bigint, model text)
    LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT s.format, s.store, s.change + c.changes, s.edition + c.editions, s.catalogue,
        (SELECT last_value FROM record_keys), (SELECT last_value FROM passage_keys),
        s.last_space, s.model_space, convert_from(s.model, 'UTF8') FROM state s,
        (SELECT sum(n.change)::bigint AS changes, sum(n.edition)::bigint AS editions FROM counters n) c;
END $$;

-- Most writes add one short record. Its keys and the role come with the state, which saves round trips.
-- STABLE makes it read the counters in the same snapshot as `read_state` does.
CREATE OR REPLACE FUNCTION start_write(OUT seen bigint[], OUT role text, OUT record_key bigint,
    OUT passage_key bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
    seen := ARRAY(SELECT edition FROM counters ORDER BY slot);
    role := coalesce(role_of(session_user), 'reader');
    IF role != 'reader' THEN
        record_key := nextval('record_keys');
        passage_key := nextval('passage_keys');
    END IF;
END $$;

-- The commits since the counters had these editions. One whose receipt is gone is all null.
CREATE OR REPLACE FUNCTION list_commits(seen bigint[]) RETURNS TABLE (token bigint, written bigint[])
    LANGUAGE sql STABLE AS $$
    SELECT r.token, r.written FROM counters c, generate_series(seen[c.slot] + 1, c.edition) later
    LEFT JOIN LATERAL (SELECT * FROM receipts WHERE slot = c.slot AND edition = later OFFSET 0) r ON true $$;

CREATE OR REPLACE FUNCTION has_conflict(seen bigint[], was_read bigint[]) RETURNS boolean
    LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT unnest(coalesce(written, was_read)) FROM list_commits(seen)
        INTERSECT SELECT unnest(was_read));
END $$;

-- The last statement of every write. `locks` is sorted by absolute value, and a negative lock is shared.
CREATE OR REPLACE FUNCTION finish_write(mine bigint, has_changed boolean, seen bigint[], was_read bigint[],
    was_written bigint[], locks bigint[]) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    one integer;
    counter counters;
BEGIN
    IF coalesce(role_of(session_user), 'reader') = 'reader' THEN
        PERFORM refuse('A reader may not write.');
    END IF;
    FOREACH one IN ARRAY locks LOOP
        IF one < 0 THEN PERFORM pg_advisory_xact_lock_shared({lock_class}, -one);
        ELSE PERFORM pg_advisory_xact_lock({lock_class}, one); END IF;
    END LOOP;
    IF has_conflict(seen, was_read) THEN
        RAISE serialization_failure USING MESSAGE = 'Another write changed what this one read';
    END IF;
    UPDATE counters SET edition = edition + 1, change = change + has_changed::int
        WHERE slot = 1 + (mine & 15) RETURNING * INTO STRICT counter;
    INSERT INTO receipts VALUES (counter.slot, counter.edition, mine, was_written);
    DELETE FROM receipts WHERE slot = counter.slot AND edition = counter.edition - 4096;
END $$;
