//! What a plan does for a table that SAP's dictionary decodes. To the rest of the plan, the decoded columns are the
//! source's, and other clients' rows are rows that `where` hides.

use alluvia_model::{Error, Result, SourceTable};
use arrow::array::RecordBatch;
use itertools::Itertools;

use super::{Recipe, TablePlan, TableSettings};
use crate::config::OnBadValue;
use crate::exceptions;
use crate::names::{self, Names};
use crate::paths::splits;
use crate::sap::{Amount, Decoder, UNSHIFTED, plain_name};

impl TablePlan {
    /// The amounts for which a join over this table has found no currency since the last call.
    pub fn take_unresolved(&self) -> Result<Option<RecordBatch>> {
        let found = self.decoder.as_ref().map(|decoder| decoder.currencies.take_reported()).unwrap_or_default();
        (!found.is_empty()).then(|| exceptions::to_batch(&found)).transpose()
    }

    /// Its name in the dictionary.
    pub(crate) fn sap_name(&self) -> Option<&str> {
        self.decoder.as_ref().map(Decoder::table)
    }

    pub(crate) fn has_field(&self, plain: &str) -> bool {
        self.slot_of_field(plain).is_some()
    }

    /// The position of the stored column that holds the field with this plain name.
    pub(crate) fn stored_field(&self, plain: &str) -> Option<usize> {
        self.stored_plainly(self.slot_of_field(plain)?)
    }

    /// Whether a stored column has lost its leading zeros.
    pub(crate) fn is_stripped(&self, column: usize) -> bool {
        let field = self.outputs.get(column).and_then(|output| self.decoder.as_ref()?.fields.get(output.slot));
        field.is_some_and(|field| field.is_stripped())
    }

    /// A stored column as an amount that another table's currency would shift, with that table and field.
    pub(crate) fn foreign_amount(&self, column: usize) -> Option<(Amount, &str, &str)> {
        let (decoder, output) = (self.decoder.as_ref()?, self.outputs.get(column)?);
        let field = decoder.fields.get(output.slot)?;
        let is_intact = output.mask.is_none() && matches!(self.slots[output.slot].recipe, Recipe::AsIs);
        let (money, table, currency) = field.foreign_amount().filter(|_| is_intact)?;
        let stored = &self.rows.schema.columns[column];
        let amount = Amount {
            column: stored.id,
            name: stored.name.strip_suffix(UNSHIFTED)?.to_owned(),
            doc: field.doc.clone(),
            money,
            currencies: decoder.currencies.clone(),
            suspends: self.on_bad_value == OnBadValue::Suspend,
        };
        Some((amount, table, currency))
    }

    /// Whether a source column reaches its slot with the very values that the source has.
    pub(super) fn is_verbatim(&self, slot: usize) -> bool {
        matches!(self.slots[slot].recipe, Recipe::AsIs)
            && self
                .decoder
                .as_ref()
                .is_none_or(|decoder| decoder.fields.get(slot).is_none_or(|field| field.is_verbatim()))
    }

    pub(super) fn check_decodes_as(&self, earlier: &Self) -> Result<()> {
        let Some((own, before)) = self.decoder.as_ref().zip(earlier.decoder.as_ref()) else { return Ok(()) };
        if !own.keeps_same_rows(before) {
            return Err(Error::recopy("SAP's dictionary now gives it another client field"));
        }
        let mut used = self.source.columns.iter().zip(self.slots.iter()).filter(|(_, slot)| slot.used);
        match used.find(|(column, _)| !own.agrees_with(before, column.id)) {
            Some((column, _)) => Err(Error::recopy(format!("`{}` is now decoded in another way", column.name))),
            None => Ok(()),
        }
    }

    fn slot_of_field(&self, plain: &str) -> Option<usize> {
        self.decoder.as_ref()?.fields.iter().position(|field| field.name == plain)
    }
}

impl TableSettings<'_> {
    /// Finds mistyped columns while the dictionary is not there yet to say more.
    pub fn check_undecoded(&self, source: &SourceTable) -> Result<()> {
        let own = self.own;
        let known = source.schema.columns.iter().map(|column| &column.name);
        let known = known.chain(own.rename.iter().map(|(_, to)| &to.value));
        let known = known.chain(self.defaults.rename.iter().map(|(_, to)| &to.value));
        let known = known.chain(self.entries(|config| &config.compute).map(|it| &it.value.0.value));
        let known = known.map(String::as_str).chain(self.origin.columns());
        let known = known.map(|name| Names { own: plain_name(name), others: Vec::new() }).collect_vec();
        let listed = own.columns.iter().chain(&own.key).flatten().chain(&own.exclude);
        let keyed = own.rename.iter().chain(own.cast.iter()).map(|(name, _)| name);
        for name in listed.chain(keyed).chain(own.mask.iter().map(|(name, _)| name)).filter(|_| !self.by_pattern) {
            let plain = plain_name(name);
            let is_path = splits(name).any(|(column, _)| names::find(&known, &plain_name(column)).is_some());
            if !is_path
                && [&plain, plain.trim_end_matches(UNSHIFTED)].iter().all(|name| names::find(&known, name).is_none())
            {
                return Err(names::unknown(&known, name).within(&source.name).at(name.line));
            }
        }
        Ok(())
    }
}
