//! Tables follow their dictionary, and are never published ahead of it.

use serde_json::json;

use super::{DICTIONARY, SALES, generations, rows};
use crate::support::Postgres;

const DOCS: &str = "result = {field.name: field.doc for field in table.schema().fields if field.doc}";
/// The amounts in every snapshot that the table has had.
const PAST: &str = "
    scans = [table.scan(snapshot_id=it.snapshot_id).to_arrow() for it in table.snapshots()]
    result = sorted({str(value) for scan in scans for value in scan['netwr'].to_pylist()})";

#[test]
fn a_change_of_the_dictionary_costs_a_copy_only_where_it_changes_rows() {
    let pg = Postgres::with(&[DICTIONARY, SALES].concat());
    let pipeline = pg.pipeline("sap: { client: 100, language: DE }");
    let daemon = pipeline.start_synced();
    assert_eq!(pipeline.pyiceberg("vbak", DOCS), json!({ "erdat": "Created on", "netwr": "Nettowert" }));
    let after = |sql| {
        pg.sql(sql);
        daemon.sync();
        generations(&pipeline, ["vbak", "vbap", "kna1"])
    };

    let harmless = "
        update tcurx set currdec = 1 where currkey in ('KWD', 'BHD');
        insert into dd04t values ('ERDAT', 'D', 'A', 'Angelegt am');
        update dd03l set leng = '000040' where fieldname = 'NAME1';
        insert into dd03l (tabname, fieldname, position, datatype) values ('KNA1', 'ZZDAY', '0009', 'DATS')";
    assert_eq!(after(harmless), [1, 1, 1]);
    assert_eq!(pipeline.pyiceberg("vbak", DOCS)["erdat"], "Angelegt am");
    assert_eq!(after("alter table kna1 add zzday text default '20240101'; update kna1 set loevm = 'X'"), [1, 1, 1]);
    assert_eq!(rows(&pipeline, "select loevm, zzday from kna1"), ["true 2024-01-01"]);
    assert_eq!(after("update dd03l set domname = 'CHAR1' where fieldname = 'LOEVM'"), [1, 1, 2]);
    assert_eq!(rows(&pipeline, "select loevm from kna1"), ["X"]);

    let together = "insert into tcurx values ('EUR', 0); insert into vbap values ('100', '3', '000010', 0.07, 'EUR')";
    assert_eq!(after(together), [2, 2, 2]);
    assert_eq!(pipeline.pyiceberg("vbap", PAST), json!(["1000.00000", "12.34000", "1234.00000", "7.00000"]));

    // TCURX is copied again, and no row may be published by what it said before.
    let unlogged = "
        alter table tcurx alter currdec type text using currdec + 1;
        insert into vbap values ('100', '4', '000010', 0.09, 'EUR')";
    assert_eq!(after(unlogged), [3, 3, 2]);
    let past = pipeline.pyiceberg("vbap", PAST).to_string();
    assert!(past.contains("\"0.90000\"") && !past.contains("\"9.00000\""), "{past}");

    daemon.stop();
    pipeline.once();
    assert_eq!(generations(&pipeline, ["vbak", "vbap", "kna1"]), [3, 3, 2]);
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn a_currency_that_only_the_log_has_brought_is_remembered_through_a_restart() {
    let pg = Postgres::with(&[DICTIONARY, SALES].concat());
    let pipeline = pg.pipeline("sap: { client: 100 }");
    let daemon = pipeline.start_synced();
    pg.sql("insert into vbap values ('100', '3', '000010', 0.07, 'KWD')");
    daemon.sync();
    daemon.kill();
    let amount = || rows(&pipeline, "select netwr from vbap where waerk = 'KWD'");
    assert_eq!(amount(), ["0.00700"]);
    pg.sql("update tcurx set currdec = 1 where currkey = 'KWD'");
    pipeline.once();
    assert_eq!(amount(), ["0.70000"]);
}

#[test]
fn a_table_that_cannot_be_decoded_is_suspended_until_it_can() {
    let others = r#"
        drop table tcurx;
        create table notes (id int primary key, "Body" text); insert into notes values (1, ' ');
        create schema "SAPABAP1";
        create table "SAPABAP1"."/BEV1/LOG" ("MANDT" text, "DATBI" text, "/BEV1/DAY" text);
        alter table "SAPABAP1"."/BEV1/LOG" replica identity full;
        insert into "SAPABAP1"."/BEV1/LOG" values ('100', '00000000', '20230229'), ('200', '00000000', '20230229')"#;
    let pg = Postgres::with(&[DICTIONARY, SALES, others].concat());
    let pipeline = pg.pipeline("sap: { client: 100 }");
    pipeline.cli(&["run", "--once"]).exits(1).says("does not replicate TCURX").says("DD03L has no active fields");
    assert_eq!(["vbak", "bev1_log"].map(|table| pipeline.table(table).generation), [None; 2]);
    assert_eq!(rows(&pipeline, "select name1, id, length(\"Body\") from kna1, notes"), ["TANAKA 1 1"]);

    pg.sql(
        "create table tcurx (currkey text primary key, currdec int); insert into tcurx values ('JPY', 0);
         insert into dd03l (tabname, fieldname, position, keyflag, datatype) values
            ('/BEV1/LOG', 'MANDT', '1', 'X', 'CLNT'), ('/BEV1/LOG', 'DATBI', '2', 'X', 'DATS'),
            ('/BEV1/LOG', '/BEV1/DAY', '3', '', 'DATS')",
    );
    pipeline.once();
    assert_eq!(rows(&pipeline, "select max(netwr) from vbak"), ["1000.00000"]);
    assert_eq!(rows(&pipeline, "select datbi, bev1_day from bev1_log"), ["00000000 NULL"]);
    let exceptions = rows(&pipeline, "select key, column_name, original_text from _exceptions");
    assert_eq!(exceptions, ["mandt=100, datbi=00000000 bev1_day 20230229"]);
}

#[test]
fn the_files_own_settings_see_decoded_values() {
    let domains = "
        create table dd01l (domname text primary key, convexit text);
        insert into dd01l values ('KUNNR', 'ALPHA'), ('VBELN', 'ALPHA')";
    let pg = Postgres::with(&[DICTIONARY, SALES, domains].concat());
    let file = |client| {
        format!(
            "
            sap: {{ client: {client}, strip_leading_zeros: true, objects: [sales_orders] }}
            tables:
              public.kna1: {{ mask: {{ NAME1: redact }}, exclude: [loevm] }}
              public.vbak:
                target: headers
                where: netwr <> 12.34
                compute: {{ gross: netwr * 1.1 }}
                partition_by: month(erdat)
                changes: true"
        )
    };
    let pipeline = pg.pipeline(&file(100));
    pipeline.once();
    pg.sql("update vbak set netwr = 20 where vbeln = '0000000001'; delete from vbak where mandt = '200'");
    pipeline.once();
    let orders = "select vbeln, gross::double, customer, len(items) from sales_orders";
    assert_eq!(rows(&pipeline, orders), ["1 2200.0 {'mandt': 100, 'kunnr': 4711, 'name1': '[redacted]'} 1"]);
    assert_eq!(rows(&pipeline, "select _op, netwr::int from headers_changes"), ["read 1000", "update 2000"]);

    pipeline.configure(&file(200));
    pipeline.once();
    assert_eq!(rows(&pipeline, "select mandt, posnr, netwr from vbap"), ["200 000020 0.70000"]);
}
