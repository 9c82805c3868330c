//! Amounts. SAP stores the count of a currency's smallest unit under the field's own decimal point, so 1000 yen are
//! 10.00, and only the currency says where the point belongs.
//!
//! A generation notes each currency and company that it has looked up. Its rows are right under any edition of TCURX,
//! TCURC and T001 that gives the same answers to those, so it adopts such an edition and needs a copy for any other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alluvia_model::{Error, Result};
use arrow::array::{Array, ArrayRef};
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::values::{Number, Width, as_text};
use crate::exceptions::Exception;
use crate::expression::Outcome;

const USUAL_DECIMALS: u8 = 2;
/// Enough for every currency that SAP delivers, so that a column's type does not follow TCURX.
const LEAST_SCALE: u8 = 5;
/// This limit applies between two commits.
const MOST_UNRESOLVED: usize = 1 << 16;

/// What TCURX, TCURC and T001 say. Codes are in upper case.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    /// None where TCURX has no number, or two.
    pub decimals: BTreeMap<String, Option<u8>>,
    /// The codes in TCURC, or none if that table is not replicated.
    pub known: BTreeSet<String>,
    pub companies: BTreeMap<String, String>,
}

/// An amount field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Money {
    /// The decimal places of the field in SAP.
    pub decimals: u8,
    pub width: Width,
}

/// What tells an amount's currency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Currency,
    Company,
}

/// One generation's, shared by its record, its plans and the joins over it, so a checkpoint has every look-up behind
/// the rows that it publishes.
#[derive(Clone, Debug)]
pub struct Currencies(Arc<Mutex<Ledger>>);

#[derive(Debug, Serialize, Deserialize)]
struct Ledger {
    edition: Arc<Edition>,
    asked: BTreeSet<(Code, String)>,
    /// Amounts for which a join found no currency, until the engine records them.
    #[serde(skip)]
    unresolved: Vec<Exception>,
    /// What is stored of it has changed since the engine last asked.
    #[serde(skip)]
    has_changed: bool,
}

impl Edition {
    /// Keys of digits alone are no currencies: they stand for so many decimals in SAP's output formats.
    pub fn scale(&self) -> u8 {
        let real = self.decimals.iter().filter(|(code, _)| !code.bytes().all(|byte| byte.is_ascii_digit()));
        real.filter_map(|(_, decimals)| *decimals).fold(LEAST_SCALE, u8::max)
    }

    fn decimals_of(&self, kind: Code, code: &str) -> Result<u8, &'static str> {
        let code = &code.to_uppercase();
        let currency = match kind {
            Code::Currency => code,
            Code::Company => self.companies.get(code).ok_or("T001 lacks its company code, so it has no currency")?,
        };
        match self.decimals.get(currency) {
            _ if currency.is_empty() => Err("it has no currency, so its decimals are unknown"),
            Some(decimals) => decimals.ok_or("TCURX does not give one number of decimals for its currency"),
            None if self.known.is_empty() || self.known.contains(currency) => Ok(USUAL_DECIMALS),
            None => Err("its currency is in neither TCURC nor TCURX, so its decimals are unknown"),
        }
    }
}

impl Currencies {
    pub(super) fn new(edition: Arc<Edition>) -> Self {
        Self(Arc::new(Mutex::new(Ledger {
            edition,
            asked: BTreeSet::new(),
            unresolved: Vec::new(),
            has_changed: false,
        })))
    }

    /// Takes the other's edition, unless that would have given other amounts.
    pub(super) fn adopt(&self, other: &Self) -> Result<()> {
        let edition = other.0.lock().edition.clone();
        let mut own = self.0.lock();
        let differs = |(kind, code): &(Code, String)| {
            own.edition.decimals_of(*kind, code).ok() != edition.decimals_of(*kind, code).ok()
        };
        let is_other = own.edition != edition;
        if is_other && own.asked.iter().any(differs) {
            return Err(Error::recopy("the decimals of one of its currencies have changed in TCURX, TCURC or T001"));
        }
        own.edition = edition;
        own.has_changed |= is_other;
        Ok(())
    }

    /// The true amounts. Zero needs no currency.
    pub(super) fn shift(&self, money: Money, stored: &ArrayRef, kind: Code, codes: &ArrayRef) -> Result<Outcome> {
        let (codes, mut answers) = (as_text(codes)?, HashMap::new());
        money.width.fill(stored, |row, number| {
            if number.digits == 0 {
                return Ok(Some(number));
            }
            let code = if codes.is_valid(row) { codes.value(row).trim() } else { "" };
            let decimals = (*answers.entry(code).or_insert_with(|| {
                let mut ledger = self.0.lock();
                ledger.has_changed |= ledger.asked.insert((kind, code.to_owned()));
                ledger.edition.decimals_of(kind, code)
            }))?;
            Ok(Some(Number { scale: number.scale - i32::from(money.decimals) + i32::from(decimals), ..number }))
        })
    }

    pub(super) fn take_changed(&self) -> bool {
        std::mem::take(&mut self.0.lock().has_changed)
    }

    pub(crate) fn report(&self, exceptions: impl Iterator<Item = Exception>) {
        let unresolved = &mut self.0.lock().unresolved;
        let room = MOST_UNRESOLVED - unresolved.len();
        unresolved.extend(exceptions.take(room));
    }

    pub(crate) fn take_reported(&self) -> Vec<Exception> {
        std::mem::take(&mut self.0.lock().unresolved)
    }
}

impl PartialEq for Currencies {
    fn eq(&self, other: &Self) -> bool {
        let stored = |it: &Self| {
            let ledger = it.0.lock();
            (ledger.edition.clone(), ledger.asked.clone())
        };
        Arc::ptr_eq(&self.0, &other.0) || stored(self) == stored(other)
    }
}

impl Serialize for Currencies {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.lock().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Currencies {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ledger::deserialize(deserializer).map(|ledger| Self(Arc::new(Mutex::new(ledger))))
    }
}
