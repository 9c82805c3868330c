//! The ready-made business objects.

use std::fs;

use super::{DICTIONARY, ITEMS, SALES, SALES_ORDERS, generations, rows};
use crate::support::Postgres;

#[test]
fn a_thousand_yen_arrive_inside_a_sales_order_and_follow_later_changes() {
    let pg = Postgres::with(&[DICTIONARY, SALES].concat());
    let pipeline = pg.pipeline(SALES_ORDERS);
    let daemon = pipeline.start_synced();
    assert_eq!(rows(&pipeline, ITEMS), ["0000000001 TANAKA 000010 1000.0", "0000000002 NULL 000010 12.34"]);
    let heads = rows(&pipeline, "select erdat, netwr, customer.loevm from sales_orders");
    assert_eq!(heads, ["2024-02-29 1000.00000 false", "NULL 12.34000 NULL"]);

    pg.sql(
        "update vbap set netwr = 25.50 where mandt = '100' and waerk = 'JPY';
         update vbap set mandt = '300' where waerk = 'EUR';
         update vbap set mandt = '100', waerk = 'KWD' where mandt = '200';
         update kna1 set name1 = 'SATO' where mandt = '100';
         delete from kna1 where mandt = '200'; delete from vbak where mandt = '200';
         create table vbep (mandt text, vbeln text, posnr text, etenr text, primary key (mandt, vbeln, posnr, etenr));
         insert into dd03l (tabname, fieldname, position, keyflag, datatype) values ('VBEP', 'MANDT', '1', 'X', 'CLNT');
         insert into vbep values ('100', '0000000001', '000010', '0001')",
    );
    daemon.wait_state("vbep", "live");
    daemon.sync();
    assert_eq!(rows(&pipeline, ITEMS), ["0000000001 SATO 000010 2550.0", "0000000001 SATO 000020 0.7"]);
    let lines = "select items[1].schedule_lines[1].etenr from sales_orders where len(items) > 0";
    assert_eq!(rows(&pipeline, lines), ["0001"]);
    assert_eq!(rows(&pipeline, "select count(*) from _exceptions"), ["0"]);
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn an_amount_takes_its_currency_from_its_header_or_its_company_and_follows_either_side() {
    const AMOUNTS: &str = "
        select items[1].netwr::double, items[1].schedule_lines[1].zzfee::double, wrbtr, dmbtr
        from purchase_orders,
            (select items[1].wrbtr::double as wrbtr, items[1].dmbtr::double as dmbtr from accounting_documents)";
    let pg = Postgres::with(&[DICTIONARY, include_str!("documents.sql")].concat());
    let pipeline = pg.pipeline("sap: { client: 100, objects: [purchase_orders, accounting_documents, materials] }");
    let daemon = pipeline.start_synced();
    let after = |sql| {
        pg.sql(sql);
        daemon.sync();
        rows(&pipeline, AMOUNTS).join(", ")
    };
    assert_eq!(rows(&pipeline, AMOUNTS), ["1000.0 5.0 1.234 600.0"]);
    assert_eq!(rows(&pipeline, "select columns('btr') from bseg"), ["12.34000 600.00000"]);
    assert_eq!(rows(&pipeline, "select netwr_unshifted from ekpo"), ["10.00000"]);
    assert_eq!(rows(&pipeline, "select matnr, unnest(descriptions).maktx from materials"), ["M1 Bolt"]);
    pipeline.cli(&["verify"]).ok();

    let tables = ["ekpo", "bseg", "purchase_orders", "accounting_documents"];
    let before = generations(&pipeline, tables);
    assert_eq!(after("update ekko set waers = 'KWD'; update bseg set wrbtr = 20"), "1.0 0.005 2.0 600.0");
    assert_eq!(after("update ekpo set netwr = 30; update bkpf set waers = 'JPY'"), "3.0 0.005 2000.0 600.0");
    let new = "
        insert into bseg values ('100', 'KW01', '2', '2024', '001', 0, 12.34);
        insert into t001 values ('100', 'KW01', 'KWD');
        update tcurx set currdec = 1 where currkey = 'BHD'";
    assert_eq!(after(new), "3.0 0.005 2000.0 600.0");
    assert_eq!(rows(&pipeline, "select dmbtr from bseg where belnr = '2'"), ["1.23400"]);
    assert_eq!(after("update ekko set waers = 'BHD'"), "300.0 0.5 2000.0 600.0");
    assert_eq!(after("update ekko set waers = ' '; update eket set zzfee = 0"), "NULL 0.0 2000.0 600.0");
    let exceptions = rows(&pipeline, "select table_name, key, column_name, original_text from _exceptions");
    assert_eq!(exceptions, ["ekpo mandt=100, ebeln=45, ebelp=10 netwr 30.00000"]);
    assert_eq!(generations(&pipeline, tables), before);
    assert_eq!(after("update ekko set waers = 'BHD'; update t001 set waers = 'EUR'"), "300.0 0.0 2000.0 6.0");
    // No row differs, and the join must still note its currencies with the new generation.
    pipeline.cli(&["reload", "ekpo"]).ok();
    assert_eq!(after("update tcurx set currdec = 2 where currkey = 'BHD'"), "30.0 0.0 2000.0 6.0");

    daemon.stop();
    fs::remove_dir_all(pipeline.state_dir()).unwrap();
    pg.sql("update tcurx set currdec = 3 where currkey = 'BHD'");
    pipeline.once();
    assert_eq!(rows(&pipeline, AMOUNTS), ["3.0 0.0 2000.0 6.0"]);
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn a_file_that_cannot_work_is_refused_with_its_line() {
    let pg = Postgres::with(&[DICTIONARY, SALES].concat());
    for (file, line, complaint) in [
        ("sap:\n  client: 100\n  objects: [purchase_orders]", 3, "`purchase_orders` needs SAP's table EKKO"),
        ("exclude_tables: [public.dd03l]\nsap: { client: 100 }", 2, "`sap` needs SAP's table DD03L"),
        ("sap:\n  client: 1000", 2, "not an SAP client"),
        ("sap:\n  client: 100\n  language: english", 3, "one-letter key"),
        ("sap: { client: 100 }\ntables:\n  public.kna1: { exclude: [nme1] }", 3, "did you mean `name1`"),
    ] {
        pg.pipeline(file).cli(&["run", "--once"]).exits(2).says(complaint).says(&format!("pipeline.yaml:{line}"));
    }
}
