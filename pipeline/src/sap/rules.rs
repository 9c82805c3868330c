//! What the dictionary says of one table, in the form that the checkpoint keeps.

use std::sync::Arc;

use alluvia_model::{Error, MAX_PRECISION, Result};
use serde::{Deserialize, Serialize};

use super::currency::{Code, Currencies, Money};
use super::plain_name;
use super::values::Width;

const FLAG_DOMAINS: [&str; 6] = ["ABAP_BOOLEAN", "BOOLE", "CHECKBOX", "FLAG", "XFELD", "XFLAG"];
const TIMESTAMP_DOMAINS: [&str; 2] = ["TZNTSTMPL", "TZNTSTMPS"];
const COMPANY_FIELDS: [&str; 2] = ["BUKRS", "RBUKRS"];
/// The most that SAP allows, which also stands in for a missing length.
const MOST_DIGITS: u8 = 31;

/// How one generation of a table is decoded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decoding {
    pub(super) rules: Arc<Rules>,
    pub(super) currencies: Currencies,
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    /// Names are the dictionary's.
    pub table: String,
    pub fields: Vec<Field>,
    pub key: Vec<String>,
    /// The field that holds the client, and the client to keep.
    pub client: Option<(String, String)>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub rule: Rule,
    pub text: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Keep,
    Text,
    /// Text of this length, padded with zeros.
    Digits(usize),
    /// The same with its zeros stripped.
    Alpha(usize),
    Date,
    Time,
    Timestamp,
    Flag,
    Number(Width),
    Amount(Money, Currency),
}

/// Where an amount's currency is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Currency {
    /// This field of the same row tells it.
    Own(Code, String),
    Elsewhere {
        table: String,
        field: String,
    },
    Unknown,
}

/// One active row of DD03L.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Described<'a> {
    pub table: &'a str,
    pub name: &'a str,
    pub is_key: bool,
    pub position: Option<u32>,
    pub datatype: &'a str,
    pub length: &'a str,
    pub decimals: &'a str,
    pub element: &'a str,
    pub domain: &'a str,
    pub reference: [&'a str; 2],
}

/// What a field's rule depends on beyond its own row.
pub struct Setting<'a> {
    pub fields: &'a [Described<'a>],
    pub is_alpha: bool,
    /// The scale of amounts, or `None` where they cannot be shifted.
    pub scale: Option<u8>,
    pub has_companies: bool,
}

impl Decoding {
    /// Takes a later dictionary's decoding, and says whether the rules differ. Only a plan can tell whether that
    /// changes its rows.
    pub fn update(own: &mut Option<Self>, later: Option<Self>) -> Result<bool> {
        match (own, later) {
            (None, None) => Ok(false),
            (Some(own), Some(later)) => {
                own.currencies.adopt(&later.currencies)?;
                Ok(std::mem::replace(&mut own.rules, later.rules) != own.rules)
            }
            _ => Err(Error::recopy("SAP's dictionary has begun to describe it")),
        }
    }

    /// Whether it has looked up a new currency or taken another edition since the last call. Its clones share both, so
    /// comparing it with an earlier one does not tell.
    pub fn take_changed(&self) -> bool {
        self.currencies.take_changed()
    }
}

impl<'a> Described<'a> {
    pub fn is_amount(&self) -> bool {
        self.datatype == "CURR"
    }

    /// The field that holds the company code, if the amount is in the company's currency.
    pub fn company(&self, fields: &[Described<'a>]) -> Option<&'a str> {
        let found = COMPANY_FIELDS.into_iter().find(|name| fields.iter().any(|field| field.name == *name));
        found.filter(|_| self.is_amount() && self.reference == ["T001", "WAERS"])
    }

    pub fn rule(&self, setting: &Setting<'_>) -> Result<Rule> {
        let length = self.length.parse::<u8>().ok().filter(|length| *length > 0);
        let digits = length.unwrap_or(MOST_DIGITS).min(MOST_DIGITS);
        let decimals = || {
            self.decimals.parse::<u8>().ok().filter(|decimals| *decimals <= digits).ok_or_else(|| {
                Error::config(format!("DD03L has no valid DECIMALS for {}-{}", self.table, self.name))
                    .remedy("correct that row of DD03L in the source")
            })
        };
        Ok(match self.datatype {
            "CLNT" => Rule::Digits(3),
            "DATS" | "DATN" => Rule::Date,
            "TIMS" | "TIMN" => Rule::Time,
            "CHAR" if FLAG_DOMAINS.contains(&self.domain) => Rule::Flag,
            "CHAR" | "NUMC" if setting.is_alpha => Rule::Alpha(length.unwrap_or_default().into()),
            "NUMC" | "ACCP" => Rule::Digits(length.unwrap_or_default().into()),
            "CHAR" | "CUKY" | "LANG" | "LCHR" | "SSTR" | "UNIT" => Rule::Text,
            "DEC" if TIMESTAMP_DOMAINS.contains(&self.domain) => Rule::Timestamp,
            "DEC" | "QUAN" => Rule::Number(Width { precision: digits, scale: decimals()? }),
            "CURR" => {
                let scale = setting.scale.unwrap_or_default().max(decimals()?);
                let width = Width { precision: digits.saturating_add(scale).min(MAX_PRECISION), scale };
                Rule::Amount(Money { decimals: decimals()?, width }, self.currency(setting))
            }
            _ => Rule::Keep,
        })
    }

    fn currency(&self, setting: &Setting<'_>) -> Currency {
        let [table, field] = self.reference;
        match self.company(setting.fields).filter(|_| setting.has_companies) {
            _ if setting.scale.is_none() || table.is_empty() || field.is_empty() => Currency::Unknown,
            _ if table == self.table => Currency::Own(Code::Currency, field.to_owned()),
            Some(company) => Currency::Own(Code::Company, company.to_owned()),
            None => Currency::Elsewhere { table: table.to_owned(), field: plain_name(field) },
        }
    }
}
