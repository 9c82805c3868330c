//! The pipeline file of a simulation, and its edits.

use std::env::VarError;
use std::path::Path;

use super::scheduler::Scheduler;
use crate::config::PipelineConfig;

/// The least `amount` of the `items` that are kept, where the file filters them.
pub const LEAST_AMOUNT: i64 = 400;

#[derive(Clone, Copy, Debug)]
pub struct File {
    /// Otherwise all tables are in `east`.
    pub has_two_sources: bool,
    /// `west` is out of the file for now.
    pub lacks_west: bool,
    /// Its one source stands under `sources`, or its second has another name.
    pub is_named: bool,
    pub hides_secrets: bool,
    pub filters_items: bool,
    /// `customers` and `items` have soft deletes. No edit changes that.
    pub keeps_deleted: bool,
    /// Iceberg's. No edit changes it.
    pub format_version: u8,
    pub has_joins: bool,
    pub has_views: bool,
}

impl File {
    pub fn new(dice: &Scheduler) -> Self {
        let [is_named, hides_secrets, filters_items] = [(); 3].map(|()| dice.one_in(2));
        Self {
            has_two_sources: !dice.one_in(3),
            lacks_west: false,
            is_named,
            hides_secrets,
            filters_items,
            keeps_deleted: false,
            format_version: 2,
            has_joins: true,
            has_views: true,
        }
    }

    pub fn edit(&mut self, dice: &Scheduler) {
        let Self { lacks_west, is_named, hides_secrets, filters_items, has_joins, has_views, .. } = self;
        *dice.pick([lacks_west, is_named, hides_secrets, filters_items, has_joins, has_views]).unwrap() ^= true;
    }

    pub fn config(&self, folder: &Path) -> PipelineConfig {
        let past = "changes: true, history: true, retention: 10d";
        let hidden = if self.hides_secrets { ", exclude: [secret]" } else { "" };
        let filter = if self.filters_items { format!(", where: amount >= {LEAST_AMOUNT}") } else { String::new() };
        let orders =
            format!(r#"tenant_*.orders: {{ target: orders, origin: {{ tenant: "{{schema}}" }}, {past}{hidden} }}"#);
        let soft = format!("soft_delete: {}", self.keeps_deleted);
        let (customers, items) =
            (format!("crm.customers: {{ {soft}, {past}{hidden} }}"), format!("shop.items: {{ {soft}{filter} }}"));
        let url = |name| format!("type: postgres, url: 'postgres://user@localhost/{name}'");
        let (east, west) = (url("east"), url("west"));
        let warehouse =
            format!("{{ location: ./warehouse, format_version: {}, column_defaults: true }}", self.format_version);
        let mut text = format!("name: simulated\nwarehouse: {warehouse}\ncommit_interval: 1s\n");
        text += &if self.has_two_sources {
            let east = format!("east: {{ {east}, tables: {{ {orders}, {items} }} }}");
            let name = if self.is_named { "western" } else { "west" };
            let west = format!("{name}: {{ {west}, tables: {{ {orders}, {customers} }} }}");
            format!("sources:\n  {east}\n  {}\n", if self.lacks_west { "" } else { &west })
        } else if self.is_named {
            format!("sources:\n  east: {{ {east}, tables: {{ {orders}, {items}, {customers} }} }}\n")
        } else {
            format!("source: {{ {east} }}\ntables: {{ {orders}, {items}, {customers} }}\n")
        };
        if self.has_joins {
            text += "
denormalize:
  orders_wide:
    from: orders
    columns: [amount]
    join: { customer: { table: customers, match: { customer_id: id }, columns: [amount], flatten: true } }
  baskets:
    from: customers
    columns: []
    nest: { items: { table: items, match: { id: customer_id }, columns: [amount], order_by: [id] } }
";
        }
        if self.has_views {
            text += "
materialized_views:
  totals: { sql: 'SELECT tenant, count(*) AS n, max(amount) AS most FROM orders GROUP BY 1' }
";
        }
        PipelineConfig::parse(&text, folder, &|_| Err(VarError::NotPresent)).unwrap()
    }
}
