-- The tables of the memory workloads. Set the psql variables shape and rows, and for `large` the value's bytes.
select :'shape' = 'large' as large, :'shape' = 'wide' as wide \gset

\if :large
create table t (id int primary key, n int, body text);
alter table t alter body set storage external;

-- Base64 of hashes, which hardly compresses. The values share all but their start, which is too far for a compressor to see.
create unlogged table noise as
select left(string_agg(translate(encode(sha384(int8send(n)), 'base64'), E'\n', ''), ''), :bytes - 8) as noise
from generate_series(1, :bytes / 64 + 1) n;
create function add_rows(first int, last int) returns void language sql
    as $$ insert into t select id, 0, lpad(id::text, 8) || noise from generate_series(first, last) id, noise $$;
select add_rows(1, :rows);

\elif :wide
select format('create table t (id int primary key, %s)', string_agg(format('c%s int', n), ', ')),
       format('insert into t select id, %s from generate_series(1, %s) id', string_agg('random() * 1e6', ', '), :rows)
from generate_series(1, 1499) n \gexec

\else
create table customers (id int primary key, name text);
insert into customers select id, 'Customer ' || id from generate_series(1, 1000) id;
create table t (id bigint primary key, customer_id int, status text, total numeric(12,2), note text);
insert into t
select id, 1 + id % 1000, ('{new,paid,shipped,done}'::text[])[1 + id % 4], random() * 1000,
       encode(sha256(int8send(id)), 'hex')
from generate_series(1, :rows) id;
\endif

vacuum analyze;
