//! So many tables that the checkpoint has layers.

use serde_json::json;

use super::*;
use crate::support::seaweed::Seaweed;

const MANY: &str = "do $$ begin for n in 1..16 loop
    execute format('create table t%s (id int primary key, n int, a text, b text, c date, d boolean)', n);
    execute format('insert into t%s (id, n) values (1, 0), (2, 0)', n);
    end loop; end $$";
/// Its layers, and the keys of the parts in its own file.
const CHECKPOINT: &str = "
    import json
    location = table.properties['alluvia.checkpoint-file']
    properties = json.loads(table.io.new_input(location).open().read())['properties']
    layers = json.loads(properties['alluvia.checkpoint'])['layers']
    result = [len(layers), len([name for name in properties if name.startswith('alluvia.part.')])]";

#[test]
fn a_commit_leaves_idle_tables_out_of_the_checkpoints_file_and_they_still_follow_their_source() {
    let (weed, pg) = (Seaweed::start(), Postgres::with(MANY));
    let pipeline = weed.pipeline(&pg, "many", "", "cleanup_after: 0s");
    let daemon = pipeline.start_synced();
    let first = generations(&pipeline);
    for _ in 0..2 {
        pg.sql("update t1 set n = n + 1");
        daemon.sync();
    }
    let found: [usize; 2] = serde_json::from_value(pipeline.pyiceberg("alluvia_checkpoint", CHECKPOINT)).unwrap();
    // Each table has three parts.
    assert!(found[0] > 0 && found[1] < 24, "{found:?}");
    pg.sql("alter table t7 rename n to m; alter table t7 add e int; update t7 set m = 5, e = 6 where id = 1");
    daemon.sync();
    daemon.stop();

    pipeline.cli(&["optimize"]).ok();
    pg.sql("update t7 set m = m + 1; delete from t16 where id = 2");
    pipeline.once();
    assert_eq!(generations(&pipeline), first);
    ["t1", "t7", "t16"].into_iter().for_each(|table| pipeline.assert_replica(table));
    assert_eq!(pipeline.query("select count(*) as n from t9"), [json!({ "n": 2 })]);
}
