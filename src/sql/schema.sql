CREATE SCHEMA IF NOT EXISTS picket;

-- Each shard's current fence.
CREATE TABLE IF NOT EXISTS picket.marks (
    shard text PRIMARY KEY,
    fence bigint NOT NULL,
    raised_by text NOT NULL
);

-- Call this first in a transaction. It fails unless the fence is the shard's mark, and holds the
-- mark still until the transaction ends. Transactions under one fence run side by side.
CREATE OR REPLACE FUNCTION picket.guard(shard text, fence bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mark bigint;
BEGIN
    IF shard IS NULL OR fence IS NULL THEN
        RAISE 'picket: unfenced: the shard or the fence is null' USING ERRCODE = 'PK001';
    END IF;
    PERFORM pg_advisory_xact_lock_shared(hashtextextended(shard, 7410));
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
        AND NOT current_setting('transaction_read_only')::boolean THEN
        -- The snapshot may be older than the mark. Locking the row fails if so.
        SELECT m.fence INTO mark FROM picket.marks m WHERE m.shard = guard.shard FOR SHARE;
    ELSE
        SELECT m.fence INTO mark FROM picket.marks m WHERE m.shard = guard.shard;
    END IF;
    IF fence < mark THEN
        RAISE 'picket: stale-fence: % has gone to a newer owner than that of fence %', shard, fence
            USING ERRCODE = 'PK002', HINT = 'Stop this work, and do not retry it.';
    ELSIF fence IS DISTINCT FROM mark THEN
        RAISE 'picket: unknown-fence: this database was never told of fence % for %', fence, shard
            USING ERRCODE = 'PK003', HINT = 'Declare the database as a resource with `fence: sql`. '
                'If it was restored or failed over, run `picket release` to get a new fence.';
    END IF;
    PERFORM set_config('picket.shard', shard, true), set_config('picket.fence', fence::text, true);
END $$;

-- The sidecar calls this between a grant and its use. It waits for transactions under the old
-- fence, ends those that outlast grace_ms, and returns the mark as it then stands.
CREATE OR REPLACE FUNCTION picket.raise_mark(shard text, fence bigint, raised_by text, grace_ms int)
RETURNS picket.marks
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lock_key bigint := hashtextextended(shard, 7410);
    mark picket.marks;
BEGIN
    FOR attempt IN 1..10 LOOP
        -- A call that is late or repeated must leave the owner's transactions alone.
        SELECT * INTO mark FROM picket.marks m WHERE m.shard = raise_mark.shard;
        IF mark.fence >= fence THEN
            RETURN mark;
        END IF;
        IF attempt > 1 THEN
            PERFORM pg_terminate_backend(l.pid) FROM pg_locks l
            WHERE l.locktype = 'advisory' AND l.mode = 'ShareLock' AND l.granted AND l.objsubid = 1
                AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
                AND ((l.classid::bigint << 32) | l.objid::bigint) = lock_key;
        END IF;
        BEGIN
            PERFORM set_config(
                'lock_timeout', CASE attempt WHEN 1 THEN greatest(grace_ms, 1) ELSE 250 END::text, true);
            PERFORM pg_advisory_xact_lock(lock_key);
            INSERT INTO picket.marks AS m VALUES (shard, fence, raised_by)
            ON CONFLICT ON CONSTRAINT marks_pkey
            DO UPDATE SET fence = excluded.fence, raised_by = excluded.raised_by
            WHERE m.fence < excluded.fence;
            SELECT * INTO mark FROM picket.marks m WHERE m.shard = raise_mark.shard;
            RETURN mark;
        EXCEPTION WHEN lock_not_available THEN
            NULL;
        END;
    END LOOP;
    RAISE 'a transaction under an old fence of % cannot be ended', shard
        USING HINT = 'If pg_prepared_xacts lists it, commit it or roll it back.';
END $$;

-- Refuses a write unless its transaction or its session has a current fence of the table's lease.
CREATE OR REPLACE FUNCTION picket.check_write() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shard text := nullif(current_setting('picket.shard', true), '');
BEGIN
    IF starts_with(shard, TG_ARGV[0] || '/') IS NOT TRUE THEN
        RAISE 'picket: unfenced: a write to % needs a fence of the lease %', TG_RELID::regclass, TG_ARGV[0]
            USING ERRCODE = 'PK001',
                HINT = 'Call picket.guard(shard, fence) first, or run under `picket exec`.';
    END IF;
    PERFORM picket.guard(shard, nullif(current_setting('picket.fence', true), '')::bigint);
    RETURN NULL;
END $$;

-- Puts check_write on a table, and on the partitions or children that it has now.
CREATE OR REPLACE FUNCTION picket.protect(target regclass, lease text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format(
        'CREATE OR REPLACE TRIGGER picket_fence BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s '
        'FOR EACH STATEMENT EXECUTE FUNCTION picket.check_write(%L)', target, lease);
    -- A statement fires the triggers of the table that it names only. A row trigger catches a write
    -- through a parent, and PostgreSQL copies it to every partition, later ones too.
    IF (EXISTS (SELECT FROM pg_class WHERE oid = target AND relkind = 'p')
            OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = target))
        AND NOT EXISTS (SELECT FROM pg_trigger
            WHERE tgrelid = target AND tgname = 'picket_fence_rows' AND tgparentid <> 0) THEN
        EXECUTE format(
            'CREATE OR REPLACE TRIGGER picket_fence_rows AFTER INSERT OR UPDATE OR DELETE ON %s '
            'FOR EACH ROW EXECUTE FUNCTION picket.check_write(%L)', target, lease);
    END IF;
    PERFORM picket.protect(inhrelid, lease) FROM pg_inherits WHERE inhparent = target;
END $$;

-- Anybody may be checked. Only the sidecar's role may move a mark.
GRANT USAGE ON SCHEMA picket TO PUBLIC;
GRANT EXECUTE ON FUNCTION picket.guard, picket.check_write, picket.protect TO PUBLIC;
REVOKE ALL ON FUNCTION picket.raise_mark FROM PUBLIC;
