use serde_json::json;

use super::{editors, init};
use crate::support::kafka::{Broker, Kafka, Listener, PASSWORD, Record};
use crate::support::mysql::{Database, Flavor};
use crate::support::{Postgres, Process, Source, alluvia};

#[test]
fn secrets_whose_words_run_together_reach_no_table() {
    let pg = Postgres::with(
        "create table cards (id int primary key, holder text, cardnumber text, creditcardnumber bigint,
             passwordsalt text, stripeapikey text, cvv2code int);
         create table orders (id int primary key, card_id int references cards);
         insert into cards values (1, 'Ann', 'CLEARTEXT', 4111111111111111, 'CLEARTEXT', 'CLEARTEXT', 123);
         insert into orders values (1, 1); analyze",
    );
    let pipeline = pg.pipeline("");
    init(&pipeline, &pg.url());
    pipeline.once();
    let card = json!({ "id": 1, "holder": "Ann" });
    assert_eq!(pipeline.query("select card from orders_wide")[0]["card"], card);
    assert_eq!(pipeline.query("select * from cards"), [card]);
}

#[test]
fn postgres_goes_from_a_url_to_exact_nested_tables() {
    let pg = Postgres::builder().host_rules("host all all all scram-sha-256").start();
    pg.sql(include_str!("shop.sql"));
    pg.sql("alter role postgres password 'hunter2@/#'");
    let pipeline = pg.pipeline("");
    init(&pipeline, &pg.url_as("postgres:hunter2%40%2F%23"))
        .never_says("hunter2")
        .says("export POSTGRES_DB_PASSWORD=")
        .says("partition_by: month(created_at)")
        .never_says("cast: { weight")
        .says("ALTER TABLE public.trail REPLICA IDENTITY FULL;")
        .says("# mask: { token: hash }");
    editors::validate(&[pipeline.file()]).ok();
    pipeline.cli(&["check"]).exits(2).says("POSTGRES_DB_PASSWORD is not set");
    pipeline.set_env("POSTGRES_DB_PASSWORD", "hunter2@/#");
    pipeline.cli(&["check"]).ok().never_says("`weight`").never_says("hunter2");
    pipeline.once();

    let nested: Vec<_> = pipeline.catalog_tables().into_iter().filter(|name| name.ends_with("_wide")).collect();
    assert_eq!(nested, ["orders_wide"]);
    pipeline.assert_matches(
        "orders_wide",
        "select o.*, (select to_jsonb(c) from countries c where code = country_code) as country,
            (select to_jsonb(s) - 'password_hash' - 'photo' || jsonb_build_object('store', to_jsonb(t))
                from staff s left join stores t on t.id = store_id where s.id = staff_id) as staff,
            array(select row(i.order_id, line, product_id, row(p.id, p.weight))
                from order_items i join products p on p.id = product_id where order_id = o.id order by line) as items,
            array(select p from order_payments p where order_id = o.id) as payments
         from orders o",
    );
    pipeline.assert_matches("staff", "select id, store_id, boss_id, photo from staff");
    pipeline.assert_matches("sessions", "select token from sessions");
    let odd = pipeline.query("select * from \"odd: #\"\"*${X}\nname\"");
    assert_eq!(odd, [json!({ "null": 1, "A": "upper", "a_2": "lower" })]);
    // A table with no replica identity must still take updates.
    pg.sql("update trail set secret = ''");
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn mysql_and_mariadb_go_from_a_url_to_exact_nested_tables() {
    for flavor in [Flavor::Mysql, Flavor::Mariadb] {
        let db = Database::with(
            flavor,
            "create table countries (code varchar(9) primary key);
             create table users (id int primary key, password varchar(9));
             create table user_tags (user_id int, tag int, primary key (user_id, tag), foreign key (user_id) references users (id));
             create table orders (id int primary key, user_id int, country varchar(9), placed datetime,
                foreign key (user_id) references users (ID), foreign key (country) references countries (code))
                stats_auto_recalc = 0;
             create table order_lines (id int primary key, order_id int, foreign key (order_id) references orders (id) on delete cascade);
             insert into countries values ('Åland');
             insert into users values (1, 'x'), (2, 'y');
             insert into orders values (1, 1, 'aland', '2024-01-01'), (2, null, null, '2025-12-01');
             insert into order_lines values (1, 1), (2, 1);
             analyze table orders;
             update mysql.innodb_table_stats set n_rows = 9000000, clustered_index_size = 500000
                where database_name = database() and table_name = 'orders';
             flush table orders",
        );
        let pipeline = db.pipeline("");
        init(&pipeline, &db.address())
            .never_says("s3cret")
            .says("exclude: [password]")
            // MariaDB does not read back statistics that were set by hand.
            .says(flavor.pick("partition_by: month(placed)", "cluster_by: [user_id, placed]"))
            .never_says("compared by a collation");
        pipeline.set_env(&format!("{}_DB_PASSWORD", db.name.to_uppercase()), "s3cret-word");
        pipeline.cli(&["check"]).ok();
        pipeline.once();
        db.assert_matches(
            &pipeline,
            "orders_wide",
            "select o.*, (select json_object('id', id) from users where id = user_id) as user,
                (select json_object('code', code) from countries where code = country) as country_row,
                coalesce((select concat('[', group_concat(json_object('id', id, 'order_id', order_id) order by id), ']')
                    from order_lines where order_id = o.id), '[]') as `lines`
             from orders o",
        );
    }
}

#[test]
fn mysql_finds_the_one_parent_that_has_most_of_the_rows() {
    let db = Database::with(
        Flavor::Mariadb,
        "create table carts (id int primary key) select seq as id from seq_1_to_3000;
         create table cart_items (id int primary key, cart_id int, foreign key (cart_id) references carts (id))
            select seq as id, if(seq > 3000, 7, seq) as cart_id from seq_1_to_9000;
         analyze table carts, cart_items",
    );
    init(&db.pipeline(""), &db.address()).says("cart_items_wide:").never_says("nest:");
}

#[test]
fn kafka_topics_are_listed_in_the_format_that_they_have() {
    // A broker of its own, since `init` lists every topic.
    let kafka = Kafka::on(&Broker::start(), "shop");
    kafka.topic("clicks", 1).send([Record::unkeyed(json!({ "page": "/" }))]);
    let pipeline = kafka.pipeline("");
    init(&pipeline, &format!("kafka://{}", kafka.address())).says("format: json");

    kafka.topic("users", 1).send([Record::change("c", json!({ "id": 1, "name": "Ann", "password": "x" }))]);
    let (port, ca) = (kafka.broker.port(Listener::Login), kafka.broker.folder().join("ca.crt"));
    init(&pipeline, &format!("kafka://reader:{PASSWORD}@localhost:{port}?ca={}", ca.display()))
        .never_says(PASSWORD)
        .says("format: debezium-json")
        .says("# shop.clicks:");
    pipeline.set_env("SHOP_KAFKA_PASSWORD", PASSWORD);
    pipeline.cli(&["check"]).ok().says("cleanup.policy=compact");
    pipeline.once();
    assert_eq!(pipeline.duckdb("from users"), [["1", "Ann"]]);
}

#[test]
fn a_url_that_leads_nowhere_is_explained_and_never_shown() {
    let pg = Postgres::builder().start();
    let url = pg.url_as("postgres:hunter2");
    for (url, code, says) in [
        (url.clone(), 1, "no table"),
        (format!("{url}_of_another_name"), 1, "check the database"),
        (format!("{url}?sslmod=disable"), 2, "did you mean `sslmode`"),
        (url.replace("hunter2", "hun/ter2"), 2, "percent-encoded"),
        (url.replace("postgres://", "oracle://"), 2, "not the URL of a source"),
    ] {
        let output = Process::run(alluvia().args(["init", "--source", &url])).exits(code).says(says).never_says("ter2");
        assert_eq!(output.stdout, "");
    }
}
