//! The first half of compiling: which columns the file's names mean, and how each slot is made.

use std::collections::BTreeSet;

use alluvia_model::{ColumnType, Comparison, Entries, Error, Result, SourceTable, SourceType};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use super::lineage::{ColumnOrigin, Lineage};
use super::settings::{Given, TableSettings};
use super::{Formula, Recipe, Slot};
use crate::config::{Mask, TableConfig, Text};
use crate::expression::{Expression, Input, Syntax, can_cast, parse_type};
use crate::mask::Hasher;
use crate::names::{self, Names};
use crate::paths::{Paths, splits};
use crate::sap::{Decoder, UNSHIFTED, unshifted};

/// What the file says about storing one slot.
#[derive(Clone, Default)]
pub struct Choice {
    /// The setting that leaves it out.
    pub excluded: Option<Given<u64>>,
    pub mask: Option<(Mask, u64)>,
    pub rename: Option<Text>,
    /// The line that defines it, if the source lacks it.
    pub line: u64,
    /// For an SAP amount that lacks its currency, the only name by which an expression may read it.
    unshifted: Option<String>,
}

pub struct Slots<'a> {
    pub settings: &'a TableSettings<'a>,
    pub slots: Vec<Slot>,
    pub choices: Vec<Choice>,
    pub names: Vec<Names>,
    pub filter: Option<Box<Formula>>,
    /// The names of the columns that the source no longer has.
    pub dropped: Vec<String>,
    pub warnings: Vec<String>,
}

impl<'a> Slots<'a> {
    pub fn compile(
        settings: &'a TableSettings<'a>,
        source: &SourceTable,
        decoder: Option<&Decoder>,
        geometries: &[(usize, usize)],
        lineage: &mut Lineage,
    ) -> Result<Self> {
        let (replaced, known_before) = (lineage.is_replaced_by(source), lineage.known.len());
        let known = lineage.recognize(source);
        let gone = || lineage.known.iter().enumerate().filter(|(at, _)| !known.contains(at)).map(|(_, gone)| gone);
        let dropped = gone().flat_map(|gone| gone.names.clone()).collect();
        let mut this =
            Self { settings, slots: vec![], choices: vec![], names: vec![], filter: None, dropped, warnings: vec![] };
        for (column, at) in source.schema.columns.iter().zip(&known) {
            let (kind, comparison) = (column.kind.clone(), column.comparison.clone());
            this.push(&column.name, ColumnOrigin::Source(*at), kind, comparison, Recipe::AsIs);
            let slot = this.slots.len() - 1;
            this.slots[slot].source_type = column.sql_type();
            this.names[slot].others = lineage.known[*at].names[1..].to_vec();
        }
        for (slot, field) in decoder.iter().flat_map(|decoder| &decoder.fields).enumerate() {
            this.names[slot].others.extend(field.aliases.iter().cloned());
            this.choices[slot].rename = Some(field.name.clone().into());
            this.choices[slot].unshifted = field.is_unshifted.then(|| format!("{}{UNSHIFTED}", field.name));
        }
        let hidden_and_gone: BTreeSet<String> = gone().flat_map(|gone| gone.hidden_as.clone()).collect();

        this.yield_names(lineage);
        this.check_origin_is_untouched()?;
        this.rename()?;
        this.cast()?;
        this.choose_srids(geometries);
        let computed_masks = this.hide(lineage, &known)?;
        this.keep_listed()?;
        this.warnings = this.hide_generated(lineage);
        if replaced {
            let unseen = known.iter().positions(|at| *at >= known_before).collect_vec();
            this.check_replacement(&hidden_and_gone, &unseen)?;
        }
        this.add_origin();
        this.compute(&computed_masks)?;
        if let Some(sql) = settings.one(|config| &config.filter) {
            let filter = this.formula(sql, false, Expression::condition).map_err(|error| error.within("`where`"))?;
            this.filter = filter.map(|(formula, _)| formula);
        }
        // A verdict is unchanged only if the row's client is, and the log never leaves that out.
        if let Some((filter, client)) = this.filter.as_mut().zip(decoder.and_then(Decoder::client)) {
            filter.sources.push(client);
        }
        Ok(this)
    }

    /// The slot that a setting names. None if the source dropped it, or if the setting is for tables that have it.
    pub fn find(&self, name: &Text, shared: bool) -> Result<Option<usize>> {
        match names::find(&self.names, name) {
            None if !shared && !self.dropped.contains(name) => Err(names::unknown(&self.names, name).at(name.line)),
            found => Ok(found),
        }
    }

    fn is_computed(&self, name: &str) -> bool {
        self.settings.entries(|config| &config.compute).any(|it| it.value.0.value == name)
    }

    pub fn push(&mut self, name: &str, origin: ColumnOrigin, kind: ColumnType, comparison: Comparison, recipe: Recipe) {
        let (source_type, secret, used, takes_source_text, is_operand, is_wkb, paths, paths_line) = Default::default();
        self.slots.push(Slot {
            name: name.to_owned(),
            origin,
            kind,
            comparison,
            source_type,
            recipe,
            secret,
            used,
            takes_source_text,
            is_operand,
            is_wkb,
            paths,
            paths_line,
        });
        self.choices.push(Choice::default());
        self.names.push(Names { own: name.to_owned(), others: Vec::new() });
    }

    fn by_slot(&self, pick: fn(&TableConfig) -> &Entries<Text>) -> Result<Vec<(usize, &'a Text)>> {
        let found = |Given { value: (name, value), shared }: Given<&'a (Text, Text)>| {
            self.find(name, shared).map(|slot| Some((slot?, value))).transpose()
        };
        self.settings.entries(pick).filter_map(found).collect()
    }

    fn rename(&mut self) -> Result<()> {
        for (slot, name) in self.by_slot(|config| &config.rename)? {
            self.names[slot].others.insert(0, name.value.clone());
            self.choices[slot].rename = Some(name.clone());
        }
        Ok(())
    }

    fn cast(&mut self) -> Result<()> {
        for (slot, sql) in self.by_slot(|config| &config.cast)?.into_iter().rev().unique_by(|(slot, _)| *slot) {
            let (slot, kind) = (&mut self.slots[slot], parse_type(sql).map_err(|error| error.at(sql.line))?);
            if !can_cast(&slot.kind, &kind) {
                return Err(Error::config(format!("`{}` is {} and cannot be cast to {kind}", slot.name, slot.kind))
                    .remedy("choose another type, or convert it under `compute`")
                    .at(sql.line));
            }
            slot.takes_source_text = kind == ColumnType::Text;
            if kind != slot.kind {
                slot.recipe = Recipe::Cast { from: std::mem::replace(&mut slot.kind, kind) };
                slot.comparison = Comparison::Exact;
            }
            // A text that is cast to text keeps its comparison, by which it is hashed and joined.
            slot.source_type = match slot.comparison {
                Comparison::Number if slot.takes_source_text => SourceType::Numeric,
                Comparison::IgnoreCase | Comparison::IgnorePadding => SourceType::Varchar,
                _ => SourceType::Plain,
            };
        }
        Ok(())
    }

    /// Applies `exclude` and `mask`. A name hides the column that it means now, and every one that it hid before.
    /// Returns the masks that name computed columns.
    fn hide(&mut self, lineage: &mut Lineage, known: &[usize]) -> Result<Vec<&'a (Text, Mask)>> {
        let masks = self.settings.entries(|config| &config.mask).collect_vec();
        let computed_masks = masks.iter().map(|it| it.value).filter(|(name, _)| self.is_computed(name)).collect();

        let before = known.iter().map(|at| std::mem::take(&mut lineage.known[*at].hidden_as)).collect_vec();
        for Given { value: (name, mask), shared } in self.settings.hiding() {
            let mut earlier = before.iter().positions(|names| names.contains(&name.value)).collect_vec();
            let is_column = names::find(&self.names, name).is_some() || (mask.is_some() && self.is_computed(name));
            let mut is_understood = shared || is_column || !earlier.is_empty();
            for (column, path) in splits(name) {
                // A renamed column is told from one that has this whole name by the names that it has had.
                let was_it = |slot: &mut usize| names::find(&self.names[*slot..=*slot], column).is_some();
                let earlier = earlier.extract_if(.., was_it).collect_vec();
                for slot in names::find(&self.names, column).into_iter().chain(earlier) {
                    lineage.known[known[slot]].hidden_as.insert(name.value.clone());
                    self.slots[slot].hide_path(name, path, mask, shared || is_column)?;
                    is_understood = true;
                }
                is_understood |= self.is_computed(column) || self.dropped.iter().any(|dropped| dropped == column);
            }
            for slot in self.find(name, is_understood)?.into_iter().chain(earlier) {
                lineage.known[known[slot]].hidden_as.insert(name.value.clone());
                self.slots[slot].secret = true;
                match mask {
                    Some(mask) => self.choices[slot].mask = Some((mask, name.line)),
                    // A key that is named here is refused even under `defaults`: storing it would be a leak.
                    None => self.choices[slot].excluded = Some(Given { value: name.line, shared: false }),
                }
            }
        }
        Ok(computed_masks)
    }

    fn keep_listed(&mut self) -> Result<()> {
        let Some(Given { value: listed, shared }) = self.settings.one(|config| &config.columns) else { return Ok(()) };
        let is_added = |name: &Text| self.is_computed(name) || self.settings.origin.has_column(name);
        let kept: Vec<_> = listed.iter().map(|name| self.find(name, shared || is_added(name))).try_collect()?;
        let line = listed.first().map_or(0, |name| name.line);
        for slot in (0..self.slots.len()).filter(|slot| !kept.contains(&Some(*slot))) {
            self.choices[slot].excluded.get_or_insert(Given { value: line, shared });
            self.slots[slot].secret = true;
        }
        Ok(())
    }

    /// A table that replaced another may hold a hidden column under a new name, and nothing would say so.
    fn check_replacement(&self, hidden_and_gone: &BTreeSet<String>, unseen: &[usize]) -> Result<()> {
        let masked = self.settings.entries(|config| &config.mask).map(|it| &it.value.0);
        let mut hiding = masked.chain(self.settings.excluded().map(|it| it.value));
        let lost =
            hiding.find(|name| hidden_and_gone.contains(&name.value) && names::find(&self.names, name).is_none());
        let exposed = unseen.iter().map(|slot| &self.slots[*slot]).filter(|slot| !slot.secret);
        let exposed = exposed.map(|slot| format!("`{}`", slot.name)).join(", ");
        match lost {
            Some(name) if !exposed.is_empty() => Err(Error::config(format!(
                "the table was replaced by one without the hidden column `{}`, whose values may now be in {exposed}",
                name.value
            ))
            .remedy(format!("in the file, replace `{}` with its new name, or remove it if it is gone", name.value))
            .at(name.line)),
            _ => Ok(()),
        }
    }

    fn compute(&mut self, masks: &[&(Text, Mask)]) -> Result<()> {
        // For each slot, the masked column whose clear text it holds.
        let mut reveals = (0..self.slots.len()).map(|slot| self.choices[slot].mask.map(|_| slot)).collect_vec();
        for Given { value: (name, sql), shared } in self.settings.entries(|config| &config.compute) {
            let within = |error: Error| error.within(format!("`compute` of `{}`", name.value));
            let mask = masks.iter().find(|(masked, _)| masked == name).map(|(masked, mask)| (*mask, masked.line));
            let compiled = self.formula(Given { value: sql, shared }, mask.is_none(), Expression::compile);
            let Some((formula, syntax)) = compiled.map_err(within)? else { continue };
            let shown = &formula.expression.shows;
            let revealed = shown.iter().find_map(|slot| reveals[*slot]);
            let copied =
                shown.iter().copied().find(|it| syntax.is_bare_column() && self.choices[*it].excluded.is_some());
            if let Some(slot) = revealed.or(copied).filter(|_| mask.is_none()) {
                let error = Error::config(format!("it would store the clear text of `{}`", self.slots[slot].name));
                let remedy = format!("mask `{}` too, or compute only the part that may be seen", name.value);
                return Err(within(error.remedy(remedy).at(sql.line)));
            }
            let (slot, secret, kind) = (self.slots.len(), formula.secret, formula.expression.kind.clone());
            let source_type = formula.expression.source_type.clone();
            let mut paths = Paths::default();
            for input in formula.veiled.iter().map(|at| &self.slots[*at]) {
                paths.add_input(format!("{:?}", input.origin), input.paths.clone());
            }
            self.push(
                name,
                ColumnOrigin::Computed(name.value.clone()),
                kind,
                Comparison::Exact,
                Recipe::Compute(formula),
            );
            (self.slots[slot].source_type, self.slots[slot].paths) = (source_type, paths);
            self.slots[slot].secret = secret || mask.is_some();
            self.choices[slot] = Choice { mask, line: name.line, ..Choice::default() };
            reveals.push(mask.map(|_| slot));
            for Given { value: (hidden, mask), shared } in self.settings.hiding() {
                let mut own = splits(hidden).filter(|(column, _)| column.eq_ignore_ascii_case(name));
                own.try_for_each(|(_, path)| self.slots[slot].hide_path(hidden, path, mask, shared))?;
            }
        }
        Ok(())
    }

    /// None if it was written for the tables that have its columns, and this one does not. With `veils`, it does not see
    /// the paths that are hidden, since nothing tells which part of a value an expression passes on.
    fn formula(
        &mut self,
        sql: Given<&Text>,
        veils: bool,
        compile: fn(&Syntax, Vec<Input>) -> Result<Expression>,
    ) -> Result<Option<(Box<Formula>, Syntax)>> {
        let at_line = |error: Error| error.at(sql.value.line);
        let syntax = Syntax::parse(sql.value).map_err(at_line)?;
        let mut read = Vec::new();
        for name in &syntax.names {
            match names::find(&self.names, name) {
                Some(slot) => match self.choices[slot].unshifted.as_ref().filter(|own| *own != name) {
                    Some(own) => return Err(at_line(unshifted(own))),
                    None => read.push(slot),
                },
                None if sql.shared && !self.dropped.contains(name) => return Ok(None),
                None => return Err(at_line(names::unknown(&self.names, name))),
            }
        }
        let (mut inputs, mut sources, mut veiled, mut veil) = (Vec::new(), BTreeSet::new(), Vec::new(), String::new());
        for at in read.iter().copied() {
            let slot = &mut self.slots[at];
            slot.used = true;
            let mut input = slot.input(at);
            if veils && !slot.paths.is_empty() {
                (input.kind, input.source_type) = slot.veiled();
                let key = self.settings.mask_key.filter(|_| slot.paths.has_hash()).map(|key| Hasher::new(key));
                veil += &format!(" {:?} {:?}", slot.paths, key.transpose()?.map(|hasher| hasher.hex(b"")));
                veiled.push(at);
            }
            inputs.push(input);
            match &slot.recipe {
                Recipe::Compute(inner) => sources.extend(&inner.sources),
                Recipe::Constant(_) => {}
                _ => sources.extend([at]),
            }
        }
        let read = || read.iter().map(|at| &self.slots[*at]);
        let formula = Formula {
            expression: compile(&syntax, inputs).map_err(at_line)?,
            sources: sources.into_iter().collect(),
            meaning: xxh3_128(format!("{} {}{veil}", sql.value.value, read().map(Slot::meaning).join(" ")).as_bytes()),
            veiled,
            secret: read().any(|slot| slot.secret),
        };
        Ok(Some((Box::new(formula), syntax)))
    }
}
