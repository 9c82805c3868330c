//! Checks a `denormalize` entry against its tables.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Arc;

use alluvia_model::{
    Column, ColumnId, Comparison, Error, Identity, Layout, Located, PartitionBy, Result, TableSchema, TableSpec,
    edit_hint,
};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use super::check::{Named, branches};
use super::input::{Inputs, JoinInput};
use super::tree::{Branch, Filter, Match, Node, Order, Rule, Shape};
use crate::config::{DenormalizeConfig, Mask, Text};
use crate::expression::{Expression, Input, Syntax};
use crate::names::{self, check_distinct};
use crate::sql_revision::SQL_REVISION;

pub struct DerivedPlan {
    root: Node,
    spec: TableSpec,
    signature: String,
}

impl DerivedPlan {
    pub fn compile(config: &DenormalizeConfig, inputs: &BTreeMap<String, JoinInput>) -> Result<Self> {
        config.check_branches()?;
        let table = Table::named(&config.from, inputs)?;
        let stored = table.schema();
        let mut columns = table.shown(config.columns.as_deref())?;
        if matches!(stored.identity, Identity::Key(_)) {
            let key = stored.identity_indices().into_iter().map(|at| &stored.columns[at]);
            let missing = key.filter(|column| !columns.contains(column)).cloned().collect_vec();
            columns.splice(..0, missing);
        } else if columns.is_empty() {
            let error = Error::config(format!("`{}` has no key, and `columns` keeps nothing of it", table.name.value));
            return Err(error.remedy("keep at least one column").at(config.from.line));
        }
        let mut root = table.node(columns, None, branches(&config.join, &config.nest), inputs)?;
        super::amounts::add_currencies(&mut root, inputs)?;

        let mut columns = root.shown();
        let is_shown = |set: &&Vec<ColumnId>| set.iter().all(|id| root.columns.iter().any(|column| column.id == *id));
        let mut unique = stored.unique.iter().filter(is_shown).cloned().collect_vec();
        let identity = match &stored.identity {
            Identity::Key(key) => Identity::Key(key.clone()),
            _ => {
                // Records may share this key, even where an index is unique but for NULLs.
                let key = columns.iter().map(|column| column.id).collect_vec();
                unique.retain(|set| *set != key);
                Identity::Key(key)
            }
        };
        let source_types = root.branches.iter().flat_map(Branch::source_types);
        for ((name, kind), source_type) in root.branches.iter().flat_map(Branch::fields).zip(source_types) {
            columns.push(Column { source_type, ..Column::new(names::column_id(&name, &columns), name, kind) });
        }
        let schema = TableSchema { columns, identity, unique };
        let layout = layout(config, &schema, &root, inputs)?;
        let mut description = String::new();
        describe(&root, &mut description);
        let signature = format!("{:032x}", xxh3_128(description.as_bytes()));
        Ok(Self { root, spec: TableSpec { schema: Arc::new(schema), layout }, signature })
    }

    pub fn spec(&self) -> &TableSpec {
        &self.spec
    }

    /// A digest of all that decides its rows and its schema.
    pub fn signature(&self) -> String {
        self.signature.clone()
    }

    pub fn root(&self) -> &Node {
        &self.root
    }
}

fn describe(node: &Node, out: &mut String) {
    let column = |it: &Column| format!("{} {} {:?}", it.id.0, it.kind, it.comparison);
    // A row with no key is found by all its values, whether or not the join uses them.
    let identity = match &node.schema.identity {
        Identity::AppendOnly => "appended".to_owned(),
        _ => node.schema.identity_indices().into_iter().map(|at| node.schema.columns[at].id.0).join(" "),
    };
    let shown = node.columns.iter().map(|it| format!("{:?} {}", it.name, column(it))).join(",");
    // A condition is compiled for its columns' source types, such as an enum's labels.
    let read = |it: &Column| format!("{} {:?}", column(it), it.sql_type());
    let filter =
        node.filter.as_ref().map(|filter| (SQL_REVISION, &filter.sql, filter.columns.iter().map(read).join(",")));
    let _ = write!(out, "({:?} {identity} [{shown}] {} {filter:?}", node.table, node.live_only);
    for branch in &node.branches {
        let shape = match &branch.shape {
            Shape::Struct => "struct".to_owned(),
            Shape::Flatten => "flatten".to_owned(),
            Shape::Currency(amounts) => amounts.iter().map(|it| format!("{:?}", (it.column, it.money))).join(","),
            Shape::List(order) => order.iter().map(|it| format!("{} {}", column(&it.column), it.descending)).join(","),
        };
        let on = branch.on.iter().map(|it| format!("{}={}", column(&it.parent), column(&it.child))).join(",");
        let _ = write!(out, " {:?} [{shape}] [{on}]", branch.name);
        for on in branch.on.iter().filter(|on| on.rule == Rule::Collation) {
            let _ = write!(out, " {:?}", on.child.collation);
        }
        let is_number = |it: &Order| it.column.comparison == Comparison::Number;
        let sorts_numbers = matches!(&branch.shape, Shape::List(order) if order.iter().any(is_number));
        if sorts_numbers || branch.on.iter().any(|on| on.child.comparison == Comparison::IgnoreCase) {
            // These compare as SQL does, so a revision of SQL may change the rows.
            let _ = write!(out, " {SQL_REVISION}");
        }
        describe(&branch.node, out);
    }
    out.push(')');
}

fn layout(config: &DenormalizeConfig, schema: &TableSchema, root: &Node, inputs: &Inputs) -> Result<Layout> {
    let follow = |path: &str| match schema.resolve(path) {
        Ok(_) => path.to_owned(),
        Err(_) => present_path(root, path, inputs).unwrap_or_else(|| path.to_owned()),
    };
    let partition_by = config.partition_by.as_ref().map(|partition| Located {
        value: PartitionBy { column: follow(&partition.column), ..partition.value },
        line: partition.line,
    });
    let cluster_by = config.cluster_by.iter().map(|path| Located { value: follow(path), line: path.line });
    let layout = Layout::bind(partition_by.as_ref(), &cluster_by.collect_vec(), schema)?;
    let Some(after) = config.partition_expiration.as_ref().and_then(Located::duration) else { return Ok(layout) };
    if partition_by.is_some_and(|by| root.columns.iter().all(|column| column.name != by.column)) {
        return Err(Error::config("`partition_expiration` needs partitions by a column of the root table")
            .remedy("partition by one of its own times, or let the joined table expire")
            .at(after.line));
    }
    layout.expiring(&after, schema)
}

/// A path as it is spelled now that the source has renamed its last column.
fn present_path(node: &Node, path: &str, inputs: &Inputs) -> Option<String> {
    let names = &inputs.get(&node.table)?.names;
    names::find(names, path).map(|at| names[at].own.clone()).or_else(|| {
        node.branches.iter().find_map(|branch| {
            let prefix = format!("{}{}", branch.name, if matches!(branch.shape, Shape::Flatten) { '_' } else { '.' });
            Some(format!("{prefix}{}", present_path(&branch.node, path.strip_prefix(&prefix)?, inputs)?))
        })
    })
}

#[derive(Clone, Copy)]
struct Table<'a> {
    name: &'a Text,
    input: &'a JoinInput,
}

impl<'a> Table<'a> {
    fn named(name: &'a Text, inputs: &'a Inputs) -> Result<Self> {
        let input = inputs.get(&name.value).ok_or_else(|| {
            let error = Error::config(format!("`{}` is not a replicated table", name.value));
            error.remedy(edit_hint(name, inputs.keys().map(String::as_str))).at(name.line)
        })?;
        Ok(Self { name, input })
    }

    fn schema(self) -> &'a Arc<TableSchema> {
        self.input.schema()
    }

    fn position(self, name: &str, line: u64) -> Result<usize> {
        let names = &self.input.names;
        names::find(names, name).ok_or_else(|| names::unknown(names, name).within(&self.name.value).at(line))
    }

    fn is_dropped(self, name: &str) -> bool {
        names::find(&self.input.names, name).is_none() && self.input.has_dropped(name)
    }

    fn shown(self, listed: Option<&[Text]>) -> Result<Vec<Column>> {
        let positions: Vec<usize> = match listed {
            Some(listed) => {
                let present = listed.iter().filter(|name| !self.is_dropped(name));
                present.map(|name| self.position(name, name.line)).try_collect()?
            }
            None => (0..self.schema().columns.len()).filter(|at| Some(*at) != self.input.deleted_at()).collect(),
        };
        Ok(positions.into_iter().unique().map(|at| self.schema().columns[at].clone()).collect())
    }

    fn node(self, columns: Vec<Column>, filter: Option<&Text>, named: Vec<Named<'_>>, inputs: &Inputs) -> Result<Node> {
        let branches: Vec<Branch> = named.iter().map(|named| self.branch(*named, inputs)).try_collect()?;
        let lines = named.iter().map(|(name, ..)| name.line);
        let added =
            branches.iter().zip(lines).flat_map(|(it, line)| it.fields().into_iter().map(move |it| (it.0, line)));
        let all = columns.iter().map(|column| (column.name.clone(), 0)).chain(added).collect_vec();
        let remedy = "give the join or nest another name, or leave the column out with `columns`";
        check_distinct(all.iter().map(|(name, line)| (name.as_str(), *line)), remedy)?;
        Ok(Node {
            table: self.name.value.clone(),
            columns,
            live_only: self.input.deleted_at().is_some(),
            filter: filter
                .map(|sql| self.filter(sql).map_err(|error| error.within("`where`").at(sql.line)))
                .transpose()?,
            branches,
            schema: self.schema().clone(),
        })
    }

    fn filter(self, sql: &Text) -> Result<Filter> {
        let syntax = Syntax::parse(sql)?;
        let found = syntax.names.iter().map(|name| Ok(self.schema().columns[self.position(name, 0)?].clone()));
        let columns = found.collect::<Result<Vec<_>>>()?;
        let input = |(at, it): (usize, &Column)| Input {
            at,
            kind: it.kind.clone(),
            comparison: it.comparison.clone(),
            source_type: it.sql_type(),
        };
        let expression = Arc::new(Expression::condition(&syntax, columns.iter().enumerate().map(input).collect())?);
        Ok(Filter { sql: sql.value.clone(), columns, expression })
    }

    fn branch(self, (name, config, is_nest): Named<'_>, inputs: &Inputs) -> Result<Branch> {
        let child = Table::named(&config.table, inputs)?;
        let within = |error: Error| error.within(format!("`{}`", name.value));
        let on = config.on.iter().map(|(own, other)| self.pair(own, child, other).map_err(within));
        let mut on: Vec<Match> = on.try_collect()?;
        let shown = child.shown(config.columns.as_deref())?;
        let node = child.node(shown, config.filter.as_ref(), branches(&config.join, &config.nest), inputs)?;
        if node.columns.is_empty() && node.branches.is_empty() {
            return Err(within(Error::config("it has no columns").remedy("name one under `columns`").at(name.line)));
        }
        // In the order of the key on the "one" side, so that the match's key can be the row's own.
        let rank = |table: Table<'_>, id| {
            table.schema().identity_indices().iter().position(|at| table.schema().columns[*at].id == id)
        };
        on.sort_by_key(|it| if is_nest { rank(self, it.parent.id) } else { rank(child, it.child.id) });
        let shape = if is_nest {
            self.check_within_origin(child, &on).map_err(|error| within(error.at(config.on.line)))?;
            Shape::List(child.order(config.order_by.as_deref().unwrap_or_default(), &node).map_err(within)?)
        } else {
            child.check_unique(&on).map_err(|error| within(error.at(config.on.line)))?;
            if config.flatten.as_ref().is_some_and(|flatten| flatten.value) { Shape::Flatten } else { Shape::Struct }
        };
        Ok(Branch { name: name.value.clone(), shape, on, node })
    }

    fn pair(self, own: &Text, child: Table<'_>, other: &Text) -> Result<Match> {
        let (own_at, other_at) = (self.position(own, own.line)?, child.position(other, other.line)?);
        let forms = [(self, own_at), (child, other_at)].map(|(it, at)| it.input.forms(&it.schema().columns[at]));
        let masks = forms.iter().flatten().map(|(mask, _)| *mask).unique().collect_vec();
        let (parent, child) = (self.schema().columns[own_at].clone(), child.schema().columns[other_at].clone());
        let refuse = |why: &str, remedy: &str| {
            Error::config(format!("`{}` cannot match `{}`: {why}", own.value, other.value)).remedy(remedy).at(own.line)
        };
        if masks.contains(&Some(Mask::Redact)) || masks.len() > 1 {
            return Err(refuse("one is masked so that they are never equal", "mask both with `hash`, or neither"));
        }
        for column in [&parent, &child] {
            if let Comparison::Other(rule) = &column.comparison {
                let why = format!("the source compares `{}` by {rule}, which Alluvia cannot reproduce", column.name);
                return Err(refuse(&why, "match on other columns, or on ones made under `compute`"));
            }
        }
        let mut clear = forms[0].iter().cartesian_product(&forms[1]);
        if masks == [Some(Mask::Hash)] && !clear.all(|((_, own), (_, other))| Rule::survives_hashing(own, other)) {
            let why =
                "they are hashed, and their types or the source's way to compare them give equal values other hashes";
            return Err(refuse(why, "`cast` them to one exact type, or hash and match columns made under `compute`"));
        }
        let rule = Rule::between(&parent, &child).ok_or_else(|| {
            let why = format!("one is {} and the other {}", parent.kind, child.kind);
            refuse(&why, "match columns of one type, or `cast` one of them under `tables`")
        })?;
        Ok(Match { parent, child, rule })
    }

    /// Two tenants may use one id, and each would then get the other's rows.
    fn check_within_origin(self, child: Table<'_>, on: &[Match]) -> Result<()> {
        let shared = child.input.origin_columns().filter(|name| self.input.origin_columns().contains(name));
        let pairs = shared
            .filter(|name| on.iter().all(|it| it.child.name != *name))
            .map(|name| format!("{name}: {name}"))
            .join(", ");
        if pairs.is_empty() {
            return Ok(());
        }
        Err(Error::config("it would collect the rows of every origin").remedy(format!(
            "add `{pairs}` to `match`; or if that is meant, give the two tables' `origin` columns different names"
        )))
    }

    fn check_unique(self, on: &[Match]) -> Result<()> {
        let matched: BTreeSet<_> = on.iter().map(|it| it.child.id).collect();
        if self.schema().unique.iter().any(|set| set.iter().all(|id| matched.contains(id))) {
            return Ok(());
        }
        let columns = on.iter().map(|it| &it.child.name).join(", ");
        let remedy = self.input.origin_remedy(&matched);
        let remedy =
            remedy.as_deref().unwrap_or("use `nest` for many rows, or match on that table's key or a unique index");
        Err(Error::config(format!("({columns}) is not unique in `{}`, so many rows could match", self.name.value))
            .remedy(remedy))
    }

    /// The listed columns, then the key to break ties; with no key, all that makes one element differ from another.
    fn order(self, listed: &[Text], node: &Node) -> Result<Vec<Order>> {
        let mut order = Vec::new();
        for text in listed.iter().filter(|text| !self.is_dropped(text)) {
            let is_name = names::find(&self.input.names, text).is_some();
            let (name, descending) = match text.trim().rsplit_once(' ').filter(|_| !is_name) {
                Some((name, way)) if way.eq_ignore_ascii_case("desc") => (name.trim(), true),
                Some((name, way)) if way.eq_ignore_ascii_case("asc") => (name.trim(), false),
                _ => (text.as_str(), false),
            };
            order.push(Order { column: self.schema().columns[self.position(name, text.line)?].clone(), descending });
        }
        let schema = self.schema();
        let primary = schema.unique.first().into_iter().flatten().filter_map(|id| schema.index_of(*id));
        let mut ties = primary.map(|at| schema.columns[at].clone()).collect_vec();
        if matches!(schema.identity, Identity::Key(_)) {
            ties.extend(schema.identity_indices().into_iter().map(|at| schema.columns[at].clone()));
        } else {
            ties.extend(node.columns.iter().cloned());
            ties.extend(node.branches.iter().flat_map(|branch| &branch.on).map(|it| it.parent.clone()));
        }
        order.extend(ties.into_iter().map(|column| Order { column, descending: false }));
        Ok(order.into_iter().unique_by(|it| it.column.id).collect())
    }
}
