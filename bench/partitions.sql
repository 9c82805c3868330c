-- Events in 100 daily partitions, and a loaded table for the next day.
create table events (id bigint, at timestamptz, kind int, note text, primary key (id, at)) partition by range (at);
select format(
    'create table events_%s partition of events for values from (%L) to (%L)',
    day, '2026-01-01Z'::timestamptz + day * interval '24h', '2026-01-02Z'::timestamptz + day * interval '24h'
) from generate_series(0, 99) day \gexec
insert into events
select n, '2026-01-01Z'::timestamptz + n::float8 / :rows * interval '2400h', n % 7, md5(n::text)
from generate_series(0, :rows - 1) n;
create table loaded (like events including all);
insert into loaded select id + :rows, at + interval '2400h', kind, note from events_0;
vacuum analyze;
