-- As many small tables as the psql variable tables says, of eight columns and ten rows each.
select
    format(
        'create table t%s (id int primary key, n int not null, name text, status text, total numeric(12, 2),
            is_open boolean, born date, at timestamptz)',
        n
    ),
    format(
        'insert into t%s select id, 0, ''name '' || id, ''new'', id * 1.5, true, ''2020-01-01'', now()
        from generate_series(1, 10) id',
        n
    )
from generate_series(1, :tables) n
\gexec
analyze;
