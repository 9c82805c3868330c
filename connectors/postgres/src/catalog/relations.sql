-- Each table and every partition under it. Nothing here locks a user's table, so a migration never stalls it:
-- that rules out pg_partition_tree, pg_relation_size, and pg_get_expr with a relation.
WITH RECURSIVE tree (root, parent, oid, kind, link) AS (
    SELECT c.oid, 0::oid, c.oid, c.relkind, '0'::xid
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence <> 't' AND c.oid >= 16384
        AND n.nspname NOT IN ('pg_catalog', 'information_schema') AND $filter
    UNION ALL
    SELECT tree.root, tree.oid, c.oid, c.relkind, i.xmin
    FROM tree
    JOIN pg_inherits i ON i.inhparent = tree.oid AND tree.kind = 'p' AND NOT i.inhdetachpending
    JOIN pg_class c ON c.oid = i.inhrelid
)
SELECT
    tree.root::int8,
    tree.parent::int8,
    c.oid::int8,
    n.oid::int8 AS schema_oid,
    n.nspname AS schema,
    c.relname AS name,
    quote_ident(n.nspname) AS sql_schema,
    format('%I.%I', n.nspname, c.relname) AS sql_name,
    c.relkind AS kind,
    c.relpersistence = 'p' AS is_logged,
    c.relhassubclass AND c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS has_heirs,
    c.relnatts AS last_attnum,
    c.relreplident AS replica_identity,
    c.relfilenode::int8 AS file,
    c.reltoastrelid::int8 AS toast,
    c.xmin::text::int8 AS version,
    tree.link::text::int8,
    (
        SELECT min(xmin::text) FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = c.oid AND refclassid = 'pg_namespace'::regclass
    ) AS schema_link,
    greatest(c.reltuples, 0)::int8 AS rows,
    greatest(c.relpages, 0) * current_setting('block_size')::int8 AS bytes,
    has_schema_privilege(n.oid, 'USAGE') IS TRUE AS may_use_schema,
    has_table_privilege(c.oid, 'SELECT') IS TRUE AS may_select,
    c.relrowsecurity AND row_security_active(c.oid) AS has_policies,
    pg_has_role(c.relowner, 'USAGE') AS is_owned,
    c.relowner::regrole::text AS owner,
    a.names,
    a.missing,
    a.is_born_partition,
    a.columns,
    pg_get_expr(c.relpartbound, 0) AS bounds,
    (
        SELECT json_agg(json_build_object(
            'compared_as', CASE WHEN o.opcdefault THEN o.opcintype::int8 END,
            'is_equal_by_bytes', l.collisdeterministic IS NOT FALSE AND current_setting('server_encoding') = 'UTF8',
            'is_sorted_by_bytes', k.collation_oid IN ('"C"'::regcollation, '"POSIX"'::regcollation) OR (
                k.collation_oid = '"default"'::regcollation AND d.datcollate IN ('C', 'POSIX')
                AND coalesce(to_jsonb(d) ->> 'datlocprovider', 'c') = 'c'
            )
        ) ORDER BY k.place)
        FROM pg_partitioned_table p
        CROSS JOIN unnest(p.partclass::oid[], p.partcollation::oid[]) WITH ORDINALITY k (class_oid, collation_oid, place)
        JOIN pg_opclass o ON o.oid = k.class_oid
        LEFT JOIN pg_collation l ON l.oid = k.collation_oid
        JOIN pg_database d ON d.datname = current_database()
        WHERE p.partrelid = c.oid
    ) AS partition_order,
    (
        SELECT json_agg(a.attname ORDER BY k.place)
        FROM pg_partitioned_table p
        CROSS JOIN unnest(p.partattrs::int2[]) WITH ORDINALITY k (attnum, place)
        LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum
        WHERE p.partrelid = c.oid
    ) AS partition_key,
    (
        SELECT coalesce(json_agg(json_build_object(
            'is_primary', i.indisprimary,
            'is_chosen', i.indisreplident,
            'is_immediate', i.indimmediate,
            'constraint', (SELECT min(oid::int8) FROM pg_constraint WHERE conrelid = c.oid AND conindid = i.indexrelid AND contype = 'p'),
            'columns', (
                SELECT json_agg(a.attname ORDER BY k.place)
                FROM unnest(i.indkey::int2[]) WITH ORDINALITY k (attnum, place)
                JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum
                WHERE k.place <= i.indnkeyatts
            )
        )), '[]')
        FROM pg_index i
        WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
    ) AS unique_indexes
FROM tree
JOIN pg_class c ON c.oid = tree.oid
JOIN pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL (
    SELECT
        coalesce(json_agg(a.attname ORDER BY a.attnum), '[]') AS names,
        coalesce(json_object_agg(a.attname, array_to_string(a.attmissingval, '')) FILTER (WHERE a.atthasmissing), '{}') AS missing,
        -- ATTACH rewrites every column's row, so an inherited one from the command that made the table rules it out.
        coalesce(bool_or(NOT a.attislocal AND a.xmin = made.xmin AND a.cmin = made.cmin), false) AS is_born_partition,
        coalesce(json_agg(json_build_object(
            'attnum', a.attnum,
            'name', a.attname,
            'type_oid', a.atttypid::int8,
            'modifier', a.atttypmod,
            'version', a.xmin::text::int8,
            'dimensions', a.attndims,
            'generated', a.attgenerated,
            'expression', CASE WHEN a.attgenerated <> '' THEN ($expression) END,
            'collation', nullif(a.attcollation, 0)::regcollation::text,
            'loose_collation', (SELECT collname FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic)
        ) ORDER BY a.attnum) FILTER (WHERE c.oid = tree.root), '[]') AS columns
    FROM pg_attribute a
    LEFT JOIN pg_attribute made ON made.attrelid = c.oid AND made.attnum = -1
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
) a
ORDER BY c.oid
