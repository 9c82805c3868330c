-- Narrow rows whose 1,826 days are in no order. Set the psql variable rows. It is not analyzed.
create table events (id bigint primary key, at timestamptz, n int);
insert into events
select id, timestamptz '2020-01-01 00:00Z' + floor(random() * 1826 * 86400) * interval '1 second', random() * 1000
from generate_series(1, :rows) id;
