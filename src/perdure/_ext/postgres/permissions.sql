-- The roles, as the server enforces them. A restore runs this again, so each statement is safe to repeat.
--
-- Grants decide which tables a login may write. Policies and triggers decide which rows. The large tables have
-- triggers: a policy on DELETE skips a row in silence, and keeps the planner from an index on short(id).
-- Identity is session_user, which no client can change. Each function gets a fixed search_path at the end.

CREATE TABLE IF NOT EXISTS members (
    login name PRIMARY KEY,
    role text NOT NULL CHECK (role IN ('reader', 'member', 'admin'))
);
-- A machine's state and file ids are its login's. One from format 1 or 2 has no login until it is claimed.
CREATE TABLE IF NOT EXISTS machines (name text PRIMARY KEY, login name);
ALTER TABLE marks ADD IF NOT EXISTS login name;
ALTER TABLE marks ALTER login SET DEFAULT session_user;

-- Who is who

CREATE OR REPLACE FUNCTION can_act_as(who name, other oid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN pg_has_role(who, other, CASE WHEN current_setting('server_version_num')::int < 160000
        THEN 'MEMBER' ELSE 'USAGE, SET, MEMBER WITH ADMIN OPTION' END);
END $$;

-- Whoever can act as the tables' owner can drop these rules, and so is an admin.
CREATE OR REPLACE FUNCTION role_of(who name) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT CASE WHEN can_act_as(who, relowner) THEN 'admin'
        ELSE (SELECT role FROM members WHERE login = who) END FROM pg_class WHERE oid = 'state'::regclass);
END $$;

CREATE OR REPLACE FUNCTION is_admin() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN RETURN role_of(session_user) IS NOT DISTINCT FROM 'admin'; END $$;

-- An author is login@machine. Formats 1 and 2 had the user's name there, so those records go with the machine.
CREATE OR REPLACE FUNCTION is_own(author bytea) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    machine text := split_part(convert_from(author, 'UTF8'), '@', -1);
    person text := left(convert_from(author, 'UTF8'), -length(machine) - 1);
BEGIN
    IF person = session_user THEN RETURN true; END IF;
    RETURN EXISTS (SELECT FROM machines WHERE name = machine AND login = session_user)
        AND NOT EXISTS (SELECT FROM pg_roles WHERE rolname = person AND NOT rolsuper);
END $$;

CREATE OR REPLACE FUNCTION is_golden(memory bytea) RETURNS boolean LANGUAGE sql IMMUTABLE
    RETURN coalesce(position('"golden":true'::bytea IN memory) > 0, false);

CREATE OR REPLACE FUNCTION machine_in(path bytea) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN substring(encode(substr(path, 1, 200), 'escape') FROM '^([\w.-]+):/');

-- Claim the name if nobody has it. Return whether it is the caller's.
CREATE OR REPLACE FUNCTION hold_machine(machine text) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM machines WHERE name = machine) AND role_of(session_user) IN ('member', 'admin') THEN
        INSERT INTO machines VALUES (machine, session_user) ON CONFLICT DO NOTHING;
    END IF;
    RETURN EXISTS (SELECT FROM machines WHERE name = machine AND login = session_user);
END $$;

-- The name under which the caller's machine works. It never shares state with a login that is not an admin.
CREATE OR REPLACE FUNCTION choose_machine(wanted text) RETURNS text LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    spare text := wanted || '.' || regexp_replace(session_user, '[^A-Za-z0-9_.-]', '-', 'g');
    chosen text := (SELECT min(name) FROM machines WHERE login = session_user
        AND (name = wanted OR rtrim(name, '_') = rtrim(spare, '_')));
    holder name;
BEGIN
    IF chosen IS NOT NULL THEN RETURN chosen; END IF;
    chosen := wanted;
    LOOP
        SELECT login INTO holder FROM machines WHERE name = chosen;
        EXIT WHEN NOT FOUND OR holder = session_user;
        IF holder IS NULL THEN
            EXIT WHEN is_admin()
                OR EXISTS (SELECT FROM records WHERE author = convert_to(session_user || '@' || chosen, 'UTF8'));
        ELSE
            EXIT WHEN is_admin() AND (SELECT role_of(rolname) FROM pg_roles WHERE rolname = holder) = 'admin';
        END IF;
        chosen := CASE WHEN chosen = wanted THEN spare ELSE chosen || '_' END;
    END LOOP;
    IF role_of(session_user) IN ('member', 'admin') AND NOT current_setting('transaction_read_only')::boolean THEN
        INSERT INTO machines VALUES (chosen, session_user)
            ON CONFLICT (name) DO UPDATE SET login = excluded.login WHERE machines.login IS NULL;
        IF NOT FOUND AND holder IS NULL THEN RETURN choose_machine(wanted); END IF;  -- Another login was faster.
    END IF;
    RETURN chosen;
END $$;

CREATE OR REPLACE FUNCTION refuse(cause text, step text DEFAULT 'Ask an admin.') RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN RAISE insufficient_privilege USING MESSAGE = cause, HINT = step, CONSTRAINT = 'role'; END $$;

-- What a member may write. Admins skip these triggers.

-- jsonb refuses an escaped NUL.
CREATE OR REPLACE FUNCTION parse(stored bytea) RETURNS jsonb LANGUAGE sql STABLE
    RETURN replace(convert_from(stored, 'UTF8'), '\u0000', '\u0001')::jsonb;

CREATE OR REPLACE FUNCTION require_own(author bytea, golden boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF golden THEN
        PERFORM refuse('Only an admin may make, change or forget a golden rule.');
    ELSIF NOT is_own(author) THEN
        PERFORM refuse(
            format('A member may not change what %s wrote.', coalesce(convert_from(author, 'UTF8'), 'another')),
            'Ask its author or an admin.');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION require_own_records(keys bigint[], must_exist boolean) RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    PERFORM require_own(author, golden) FROM (SELECT DISTINCT r.author, is_golden(r.memory) AS golden
        FROM unnest(keys) wanted
        LEFT JOIN LATERAL (SELECT key, author, memory FROM records WHERE key = wanted OFFSET 0) r ON true
        WHERE must_exist OR r.key IS NOT NULL) found;
END $$;

CREATE OR REPLACE FUNCTION require_no_muting(place bigint, made bytea, relation text, target bytea) RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    IF relation IN ('supersedes', 'contradicts') AND EXISTS (SELECT FROM records WHERE short(id) = short(target)
        AND collection = place AND is_golden(memory) AND (made IS DISTINCT FROM 'file' OR origin = 'file')) THEN
        PERFORM refuse(format('Only an admin may supersede or contradict the golden rule %s.',
            convert_from(target, 'UTF8')));
    END IF;
END $$;

-- The client reads JSON, and the server's queries search its text, so both must say that it is not golden.
CREATE OR REPLACE FUNCTION check_traits(place bigint, made bytea, traits jsonb) RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    IF traits -> 'golden' != 'false' THEN PERFORM require_own(NULL, true); END IF;
    PERFORM require_no_muting(place, made, one ->> 'type', convert_to(one ->> 'target', 'UTF8'))
        FROM jsonb_array_elements(traits -> 'relations') one;
END $$;

CREATE OR REPLACE FUNCTION check_record(r records) RETURNS void LANGUAGE plpgsql AS $$
DECLARE machine text := split_part(convert_from(r.author, 'UTF8'), '@', -1);
BEGIN
    IF r.author IS DISTINCT FROM convert_to(session_user || '@' || machine, 'UTF8') OR machine IS NULL THEN
        PERFORM refuse(format('The author of a record is the login, %s.', session_user), 'Leave out written_by.');
    ELSIF NOT hold_machine(machine) THEN
        PERFORM refuse(format('The machine %s is another login''s.', machine), 'Open the store again.');
    END IF;
    PERFORM refuse(format('The files of the machine %s are another login''s.', name)) FROM machines
        WHERE name IN (SELECT machine_in(path) FROM unnest(ARRAY[r.id, r.source]) path
            WHERE position('://' IN path) != position(':/' IN path))
        AND login IS DISTINCT FROM session_user;
    IF r.memory IS NOT NULL THEN
        IF is_golden(r.memory) THEN PERFORM require_own(NULL, true); END IF;
        PERFORM check_traits(r.collection, r.origin, parse(r.memory));
    END IF;
    PERFORM require_no_muting(r.collection, r.origin, encode(type, 'escape'), target)
        FROM relations WHERE record = r.key;
END $$;

CREATE OR REPLACE FUNCTION without_feedback(memory bytea) RETURNS text LANGUAGE sql STABLE
    RETURN regexp_replace(regexp_replace(coalesce(convert_from(memory, 'UTF8'),
        '{"type":null,"importance":null,"confidence":null,"golden":false,"relations":[],"used":null}'),
        ',"confidence":(null|[0-9.e-]+),', chr(1)), '"used":(null|"[0-9T:.+-]+")\}$', chr(1));

CREATE OR REPLACE FUNCTION is_feedback(old records, new records) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE traits jsonb := parse(new.memory);
BEGIN
    RETURN old.kind = 'memory' AND NOT is_golden(old.memory) AND new.change >= old.change
        AND to_jsonb(new) - 'memory' - 'change' = to_jsonb(old) - 'memory' - 'change'
        AND without_feedback(new.memory) = without_feedback(old.memory)
        AND (traits ->> 'confidence')::numeric BETWEEN 0 AND 1
        AND traits ->> 'used' ~ '^\d{4}-\d\d-\d\dT([01]\d|2[0-3]):\d\d:[0-5]\d(\.\d+)?\+00:00$'
        AND isfinite((traits ->> 'used')::timestamptz);
END $$;

CREATE OR REPLACE FUNCTION guard_records() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- A restore leaves out a purged record only if its change is older than the purge.
    IF NEW.change > 1 + (SELECT change + (SELECT sum(change) FROM counters) FROM state) THEN
        PERFORM refuse('A record''s change cannot be ahead of the store''s.');
    END IF;
    IF TG_OP = 'UPDATE' THEN
        IF is_feedback(OLD, NEW) THEN RETURN NULL; END IF;
        IF (NEW.key, NEW.collection) != (OLD.key, OLD.collection) THEN
            PERFORM refuse('A record keeps its key and its collection.');
        END IF;
    END IF;
    IF TG_OP != 'INSERT' THEN PERFORM require_own(OLD.author, is_golden(OLD.memory)); END IF;
    IF TG_OP != 'DELETE' THEN PERFORM check_record(NEW); END IF;
    RETURN NULL;
END $$;

-- For each table with a column `record`. Its rows are written with or after their record.
CREATE OR REPLACE FUNCTION guard_parts() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP != 'INSERT' THEN
        PERFORM require_own_records(ARRAY(SELECT DISTINCT record FROM old_rows), false);
    END IF;
    IF TG_OP = 'DELETE' THEN RETURN NULL; END IF;
    PERFORM require_own_records(ARRAY(SELECT DISTINCT record FROM new_rows), true);
    IF TG_TABLE_NAME = 'relations' THEN
        PERFORM require_no_muting(r.collection, r.origin, encode(n.type, 'escape'), n.target)
            FROM new_rows n, LATERAL (SELECT collection, origin FROM records WHERE key = n.record OFFSET 0) r;
    ELSIF TG_TABLE_NAME = 'words' THEN
        PERFORM refuse('Words belong to the record of their passage.') FROM new_rows n
            WHERE n.record != (SELECT record FROM passages WHERE key = n.passage);
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION list_parts() RETURNS SETOF regclass LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT c.oid::regclass FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
        WHERE c.relnamespace = 'perdure'::regnamespace AND c.relkind IN ('r', 'p') AND NOT c.relispartition
        AND a.attname = 'record' AND a.atttypid = 'bigint'::regtype;
END $$;

-- Any member may embed any passage. Nobody replaces or removes a vector that a passage uses.
CREATE OR REPLACE FUNCTION guard_vectors() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE model bigint := (SELECT model_space FROM state);
BEGIN
    IF TG_OP = 'UPDATE' THEN
        PERFORM refuse('Only an admin may change a vector in place.');
    ELSIF TG_OP = 'INSERT' THEN
        PERFORM require_own_records(ARRAY(SELECT (SELECT key FROM records WHERE key = n.key AND collection = n.space)
            FROM new_rows n WHERE space != model), true);
    ELSE
        PERFORM require_own_records(ARRAY(SELECT key FROM old_rows WHERE space != model), false);
        PERFORM refuse('Only an admin may drop the vectors of the model.') FROM old_rows o
            WHERE space = model AND (SELECT true FROM passages WHERE digest = o.key LIMIT 1);
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION guard_backlog() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        PERFORM require_own_records(
            ARRAY(SELECT DISTINCT (SELECT record FROM passages WHERE key = n.passage) FROM new_rows n), true);
    ELSIF TG_OP = 'UPDATE' THEN
        PERFORM refuse('A claim changes only who embeds a passage.')
            FROM (SELECT passage FROM new_rows EXCEPT SELECT passage FROM old_rows) moved;
    ELSE
        PERFORM require_own_records(ARRAY(SELECT DISTINCT p.record FROM old_rows o,
            LATERAL (SELECT record, digest FROM passages WHERE key = o.passage OFFSET 0) p WHERE
            (SELECT true FROM vectors WHERE key = p.digest AND space = (SELECT model_space FROM state)) IS NULL
        ), false);
    END IF;
    RETURN NULL;
END $$;

-- Rows that outlive their record would become part of the next record with that key, whoever writes it.
CREATE OR REPLACE FUNCTION guard_leftovers() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM records WHERE key = OLD.key AND collection = OLD.collection) THEN RETURN NULL; END IF;
    IF EXISTS (SELECT FROM vectors WHERE key = OLD.key AND space = OLD.collection)
        OR NOT EXISTS (SELECT FROM records WHERE key = OLD.key) AND has_parts(OLD.key) THEN
        PERFORM refuse('A record is removed together with its text, vector and derived rows.', 'Remove those too.');
    END IF;
    RETURN NULL;
END $$;

-- `undo` turns a version into the record. A colleague's version is removed only once it has expired.
CREATE OR REPLACE FUNCTION guard_versions() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE version jsonb;
BEGIN
    IF TG_OP = 'UPDATE' THEN
        PERFORM refuse('An earlier version cannot be changed.');
    ELSIF TG_OP = 'DELETE' THEN
        IF OLD.replaced < extract(epoch FROM now() - interval '{undo_days} days') * 1000000 THEN RETURN OLD; END IF;
        version := parse(OLD.record);
        RETURN CASE WHEN is_own(convert_to(version ->> 'written_by', 'UTF8'))
            AND version -> 'golden' IS DISTINCT FROM 'true' THEN OLD END;
    END IF;
    version := parse(NEW.record);
    PERFORM require_own(convert_to(version ->> 'written_by', 'UTF8'), false);
    PERFORM require_own_records(
        ARRAY(SELECT key FROM records WHERE short(id) = short(NEW.id) AND collection = NEW.collection), false);
    IF version -> 'golden' != 'false' THEN PERFORM require_own(NULL, true); END IF;
    IF convert_to(version ->> 'id', 'UTF8') IS DISTINCT FROM NEW.id THEN
        PERFORM refuse('A version has the id of its record.');
    END IF;
    RETURN NEW;
END $$;

CREATE OR REPLACE FUNCTION guard_collections() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- The first vector sets the dimension, whoever writes it.
    IF TG_OP = 'UPDATE' AND (NEW.key, NEW.name, NEW.id) = (OLD.key, OLD.name, OLD.id) AND (NEW.settings = OLD.settings
        OR parse(OLD.settings) = jsonb_set(parse(NEW.settings), '{dimension}', 'null')) THEN
        RETURN NEW;
    END IF;
    PERFORM refuse(format('The collection %s holds what colleagues wrote, so only an admin may change or drop it.',
            convert_from(OLD.name, 'UTF8')))
        FROM (SELECT author, is_golden(memory) FROM records WHERE collection = OLD.key
            UNION SELECT convert_to(parse(record) ->> 'written_by', 'UTF8'), false FROM versions
            WHERE collection = OLD.key) found (author, golden)
        WHERE golden OR NOT is_own(author);
    RETURN coalesce(NEW, OLD);
END $$;

-- State is its machine's, its session's or its first writer's. `_core/state.py` lists the topics.
CREATE OR REPLACE FUNCTION guard_marks() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    mark marks := coalesce(NEW, OLD);
    topic text := convert_from(mark.topic, 'UTF8');
    label text := convert_from(mark.name, 'UTF8');
    machine text := machine_in(mark.name);
    is_free boolean := TG_OP = 'INSERT' OR OLD.login IS NOT DISTINCT FROM session_user;
    named bigint[];
BEGIN
    mark.login := CASE WHEN TG_OP = 'INSERT' THEN session_user ELSE OLD.login END;
    IF TG_OP = 'UPDATE' AND (NEW.topic, NEW.name) != (OLD.topic, OLD.name) THEN
        is_free := false;
    ELSIF machine IS NOT NULL AND NOT (topic = 'forgotten' AND label ~ '^\w+://') THEN
        IF NOT hold_machine(machine) THEN
            PERFORM refuse(format('The roots, files and settings of the machine %s are another login''s.', machine));
        END IF;
        is_free := true;
    ELSIF topic = 'edition' OR (topic, label) = ('tombstone', 'version') THEN
        is_free := true;  -- These only tell clients to read again.
    ELSIF topic = 'upgrade' THEN
        is_free := false;
    ELSIF topic = 'tombstone' AND TG_OP = 'UPDATE' THEN
        RETURN CASE WHEN is_free OR OLD.value = '"lifted"' OR NEW.value IN ('"agent"', '"forgotten"', '"purged"')
            AND NEW.value >= OLD.value THEN mark END;
    ELSIF topic = 'short name' THEN  -- It decides which project gets the records under that name.
        is_free := (TG_OP = 'INSERT' AND lower(split_part(parse(mark.value) #>> '{}', '/', -1)) = label)
            OR NOT EXISTS (SELECT FROM (SELECT DISTINCT author, is_golden(memory) AS golden FROM records
                WHERE project = mark.name) found WHERE golden OR NOT is_own(author));
    ELSIF topic = 'rescued' AND TG_OP = 'DELETE' THEN  -- The receipts of a collection that was dropped.
        is_free := is_free OR NOT EXISTS (SELECT FROM collections c JOIN records r ON r.collection = c.key
            WHERE starts_with(label, convert_from(c.id, 'UTF8')));
    ELSIF topic IN ('session', 'forgotten', 'learnt', 'distilled', 'consolidated', 'learnt from') THEN
        named := ARRAY(SELECT r.key FROM generate_series(0, length(label)) at, LATERAL (SELECT key, kind FROM records
                WHERE short(id) = short(convert_to(substr(label, at + 1), 'UTF8')) OFFSET 0) r
            WHERE at = 0 AND r.kind = 'session' OR topic = 'learnt from' AND substr(label, at, 1) = ' ');
        PERFORM require_own_records(named, false);
        is_free := is_free OR named != '{}' OR (OLD.login IS NULL AND topic != 'forgotten')
            OR EXISTS (SELECT FROM versions WHERE short(id) = short(mark.name)
                AND is_own(convert_to(parse(record) ->> 'written_by', 'UTF8')));
    END IF;
    IF NOT is_free THEN
        PERFORM refuse(format('A member may not change the %s %s, which concerns colleagues.', topic, label));
    END IF;
    RETURN mark;
END $$;

-- A tombstone that two logins have set is neither's to lift.
CREATE OR REPLACE FUNCTION sign_tombstone() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.login := CASE WHEN OLD.value = '"lifted"' OR OLD.login = session_user THEN session_user END;
    RETURN NEW;
END $$;

CREATE OR REPLACE FUNCTION guard_state() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP != 'UPDATE' THEN
        PERFORM refuse('Only an admin may replace the store.');
    ELSIF (NEW.format, NEW.store) != (OLD.format, OLD.store) OR EXISTS (SELECT FROM jsonb_each(to_jsonb(NEW))
        WHERE jsonb_typeof(value) = 'number' AND key != 'catalogue' AND value < to_jsonb(OLD) -> key) THEN
        PERFORM refuse('Only an admin may take the store back.');
    ELSIF (NEW.change, NEW.edition) != (OLD.change, OLD.edition) OR NEW.last_space - OLD.last_space > 1000000
        OR NEW.loaded > greatest(OLD.loaded, clock_timestamp()) THEN
        PERFORM refuse('Only an admin may move the store''s numbers ahead.');
    ELSIF NEW.model_space != OLD.model_space OR OLD.model IS NOT NULL AND NEW.model IS DISTINCT FROM OLD.model
        AND parse(NEW.model) IS DISTINCT FROM jsonb_set(parse(OLD.model), '{2}', 'null') THEN
        PERFORM refuse('Only an admin may change the team''s model.');
    END IF;
    RETURN NEW;
END $$;

-- Granting

-- A member may write only the tables that have a rule.
CREATE OR REPLACE FUNCTION apply_grants(who name, wanted text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE one regclass;
BEGIN
    EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA perdure FROM %1$I CASCADE;
        REVOKE ALL ON ALL SEQUENCES IN SCHEMA perdure FROM %1$I CASCADE;
        REVOKE ALL ON ALL FUNCTIONS IN SCHEMA perdure FROM %1$I CASCADE;
        REVOKE ALL ON SCHEMA perdure FROM %1$I CASCADE', who);
    IF wanted IS NULL THEN RETURN; END IF;
    EXECUTE format('GRANT USAGE ON SCHEMA perdure TO %1$I; GRANT SELECT ON ALL TABLES IN SCHEMA perdure TO %1$I;
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA perdure TO %1$I;
        GRANT %2$s ON ALL SEQUENCES IN SCHEMA perdure TO %1$I',
        who, CASE wanted WHEN 'reader' THEN 'SELECT' WHEN 'member' THEN 'SELECT, USAGE' ELSE 'ALL' END);
    FOR one IN SELECT oid FROM pg_class c WHERE relnamespace = 'perdure'::regnamespace AND relkind IN ('r', 'p')
        AND NOT relispartition AND (wanted = 'admin' OR wanted = 'member'
            AND (relrowsecurity OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname LIKE 'guard%')))
    LOOP
        EXECUTE format('GRANT INSERT, UPDATE, DELETE ON %s TO %I', one, who);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION list_members() RETURNS TABLE (login name, role text) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT rolname, coalesce(role_of(rolname), 'reader') FROM pg_roles r, pg_class c
        WHERE c.oid = 'records'::regclass AND rolcanlogin
        AND (NOT rolsuper OR rolname = session_user OR r.oid = relowner)
        AND (can_act_as(rolname, relowner) OR has_table_privilege(r.oid, c.oid, 'SELECT')) ORDER BY rolname;
END $$;

-- A null role revokes. `roles.py` then checks that nothing else gives the login more.
CREATE OR REPLACE FUNCTION set_role(who name, wanted text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    LOCK members IN SHARE ROW EXCLUSIVE MODE;
    IF NOT is_admin() THEN PERFORM refuse('Only an admin may grant or revoke a role.'); END IF;
    DELETE FROM members WHERE login = who OR login NOT IN (SELECT rolname FROM pg_roles);
    IF who != current_user THEN  -- Revoking from the owner would take its own privileges.
        PERFORM apply_grants(who, wanted);
        INSERT INTO members SELECT who, wanted WHERE wanted IS NOT NULL;
    END IF;
    IF NOT EXISTS (SELECT FROM list_members() WHERE role = 'admin') THEN
        PERFORM refuse(format('%s is the last admin.', who), 'Make another login an admin first.');
    END IF;
END $$;

-- For a restore by an admin who is not an owner.
CREATE OR REPLACE FUNCTION drop_vector_indexes() RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE one regclass;
BEGIN
    IF NOT is_admin() THEN PERFORM refuse('Only an admin may drop an index.'); END IF;
    FOR one IN SELECT c.oid FROM pg_class c JOIN pg_am a ON a.oid = c.relam
        WHERE relnamespace = 'perdure'::regnamespace AND amname IN ('hnsw', 'ivfflat') AND NOT relispartition
    LOOP
        EXECUTE format('DROP INDEX %s', one);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION list_old_machines() RETURNS SETOF text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT split_part(convert_from(author, 'UTF8'), '@', -1) FROM records
        WHERE position('@' IN author) > 0
        UNION SELECT machine_in(name) FROM marks WHERE machine_in(name) IS NOT NULL;
END $$;
INSERT INTO machines SELECT list_old_machines() ON CONFLICT DO NOTHING;

-- Put the rules in force

DO $$
DECLARE
    owner regrole := (SELECT relowner FROM pg_class WHERE oid = 'records'::regclass);
    one record;
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION has_parts(wanted bigint) RETURNS boolean LANGUAGE plpgsql AS %L',
        (SELECT format('BEGIN RETURN %s; END', string_agg(
            format('EXISTS (SELECT FROM %s WHERE record = wanted)', part), ' OR ')) FROM list_parts() part));

    FOR one IN SELECT * FROM (SELECT list_parts(), 'parts'
            UNION ALL VALUES ('vectors'::regclass, 'vectors'), ('backlog', 'backlog')) tables (name, guard),
        (VALUES ('insert', 'NEW TABLE new_rows'), ('delete', 'OLD TABLE old_rows'),
            ('update', 'OLD TABLE old_rows NEW TABLE new_rows')) events (event, transition)
    LOOP
        EXECUTE format('CREATE OR REPLACE TRIGGER guard_%1$s AFTER %1$s ON %2$s REFERENCING %3$s
            WHEN (NOT is_admin()) EXECUTE FUNCTION guard_%4$s()', one.event, one.name, one.transition, one.guard);
    END LOOP;
    FOR one IN SELECT * FROM (VALUES
        ('records', 'AFTER INSERT OR UPDATE OR DELETE'), ('collections', 'BEFORE UPDATE OR DELETE'),
        ('versions', 'BEFORE INSERT OR UPDATE OR DELETE'), ('marks', 'BEFORE INSERT OR UPDATE OR DELETE'),
        ('state', 'BEFORE INSERT OR UPDATE OR DELETE')) tables (name, events)
    LOOP
        EXECUTE format('CREATE OR REPLACE TRIGGER guard %2$s ON %1$I FOR EACH ROW
            WHEN (NOT is_admin()) EXECUTE FUNCTION guard_%1$s()', one.name, one.events);
    END LOOP;
    DROP TRIGGER IF EXISTS guard_leftovers ON records;
    CREATE CONSTRAINT TRIGGER guard_leftovers AFTER DELETE ON records INITIALLY DEFERRED FOR EACH ROW
        WHEN (NOT is_admin()) EXECUTE FUNCTION guard_leftovers();
    CREATE OR REPLACE TRIGGER sign_tombstone BEFORE UPDATE ON marks FOR EACH ROW
        WHEN (OLD.topic = 'tombstone') EXECUTE FUNCTION sign_tombstone();

    -- Everybody who has a grant reads every row. `seen` picks the rows to change, and `written` tests the result.
    FOR one IN SELECT * FROM (VALUES
        ('members', 'false', 'false'),
        ('machines', 'is_admin()', 'is_admin()'),
        ('purges', 'is_admin()', 'is_admin()'),
        ('backups', 'is_admin() OR is_own(''@'' || machine)', 'is_admin() OR is_own(''@'' || machine)'),
        ('backlog', 'true', 'until IS NULL OR until < now() + interval ''10 minutes'' OR is_admin()')
        ) policies (name, seen, written)
    LOOP
        EXECUTE format('ALTER TABLE %1$I ENABLE ROW LEVEL SECURITY;
            DROP POLICY IF EXISTS reading ON %1$I; CREATE POLICY reading ON %1$I FOR SELECT USING (true);
            DROP POLICY IF EXISTS writing ON %1$I; CREATE POLICY writing ON %1$I USING (%2$s) WITH CHECK (%3$s)',
            one.name, one.seen, one.written);
    END LOOP;

    -- No caller's temporary table may stand in for the store's, and a cached plan must suit a large table.
    FOR one IN SELECT p.oid::regprocedure AS name FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
        WHERE pronamespace = 'perdure'::regnamespace AND lanname = 'plpgsql' AND provolatile != 'i'
        AND proconfig IS NULL
    LOOP
        EXECUTE format('ALTER FUNCTION %s SET search_path = perdure, pg_temp SET enable_seqscan = off SET jit = off',
            one.name);
    END LOOP;

    -- The login that migrates may only be a member of the owning role, and must own nothing itself.
    FOR one IN SELECT 'FUNCTION ' || oid::regprocedure AS name FROM pg_proc
            WHERE pronamespace = 'perdure'::regnamespace AND proowner != owner
        UNION ALL (SELECT 'TABLE ' || oid::regclass FROM pg_class WHERE relnamespace = 'perdure'::regnamespace
            AND relkind IN ('r', 'p', 'S', 'v') AND relowner != owner ORDER BY relkind = 'S')
    LOOP
        EXECUTE format('ALTER %s OWNER TO %s', one.name, owner);
    END LOOP;

    -- A login that was given privileges by hand keeps what it can do. Every login gets those of new tables.
    INSERT INTO members
        SELECT rolname, CASE WHEN has_table_privilege(oid, 'records', 'DELETE') THEN 'admin' ELSE 'reader' END
        FROM pg_roles r WHERE rolcanlogin AND role_of(rolname) IS NULL AND EXISTS (
            SELECT FROM pg_class c, aclexplode(relacl) WHERE c.oid = 'records'::regclass AND privilege_type = 'SELECT'
            AND CASE WHEN grantee = 0 THEN true ELSE pg_has_role(r.oid, grantee, 'USAGE') END);
    PERFORM apply_grants(login, role) FROM members WHERE login IN (SELECT rolname FROM pg_roles WHERE oid != owner);
END $$;
