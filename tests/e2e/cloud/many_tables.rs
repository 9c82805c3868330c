//! So many tables that the checkpoint has layers, and a REST catalog's ledger lets go of entries.

use serde_json::json;

use super::*;
use crate::support::seaweed::Seaweed;

const MANY: &str = "do $$ begin for n in 1..36 loop
    execute format('create table t%s (id int primary key, n int)', n);
    execute format('insert into t%s (id, n) values (1, 0), (2, 0)', n);
    end loop; end $$";
/// Its layers, the parts in its own file, and the ledger's entries.
const CHECKPOINT: &str = "
    import json
    location = table.properties['alluvia.checkpoint-file']
    properties = json.loads(table.io.new_input(location).open().read())['properties']
    layers = json.loads(properties['alluvia.checkpoint'])['layers']
    parts = [name for name in properties if name.startswith('alluvia.part.')]
    result = [len(layers), len(parts), len([name for name in table.properties if name.startswith('alluvia.entry.')])]";

#[test]
fn a_commit_leaves_idle_tables_out_of_the_checkpoint_and_the_ledger_and_they_still_follow_their_source() {
    let (weed, pg) = (Seaweed::start(), Postgres::with(MANY));
    let pipeline = weed.pipeline(&pg, "many", "", "");
    let daemon = pipeline.start_synced();
    let first = generations(&pipeline);
    for _ in 0..2 {
        pg.sql("update t1 set n = n + 1");
        daemon.sync();
    }
    let found: [usize; 3] = serde_json::from_value(pipeline.pyiceberg("alluvia_checkpoint", CHECKPOINT)).unwrap();
    // Each table has three parts.
    assert!(found[0] > 0 && found[1] < 54 && found[2] < 4, "{found:?}");
    pg.sql("alter table t7 rename n to m; alter table t7 add e int; update t7 set m = 5, e = 6 where id = 1");
    daemon.sync();

    // No commit has a reason of its own to look at this table.
    pipeline.pyiceberg("t9", "table.delete('id = 1')");
    pipeline.cli(&["verify", "--repair"]).ok();
    pipeline.assert_replica("t9");
    daemon.stop();

    pipeline.cli(&["optimize"]).ok();
    pg.sql("update t7 set m = m + 1; delete from t36 where id = 2");
    pipeline.once();
    assert_eq!(generations(&pipeline), first);
    ["t1", "t7", "t36"].into_iter().for_each(|table| pipeline.assert_replica(table));
    assert_eq!(pipeline.query("select count(*) as n from t8"), [json!({ "n": 2 })]);
}
