//! Asking the server for the weights by which a collation compares text.
//!
//! `WEIGHT_STRING` gives those of each character. Some collations also give a run of two or three characters weights of
//! its own, and the server lists none of those *contractions*. In Unicode's order each is within one block of an alphabet,
//! or ends in a combining mark or a middle dot. So they are found by weighing such runs both as they are, and with a
//! character in between that has no weight.

use std::collections::BTreeSet;
use std::ops::Range;

use alluvia_model::{Error, Result, Weights};

use crate::catalog::Collation;
use crate::connection::{Connection, text_literal};
use crate::server::Server;

/// The planes in which Unicode has assigned characters, other than private ones.
const ASSIGNED: [Range<u32>; 3] = [0..0xd800, 0xe000..0x3_3000, 0xe_0000..0xe_1000];
const ALPHABETS: [Range<u32>; 4] = [0..0x2000, 0xa800..0xac00, 0x1_1000..0x1_2000, 0x1_6100..0x1_6200];
const BLOCK: u32 = 0x100;
const MARKS: [Range<u32>; 3] = [0xb7..0xb8, 0x300..0x370, 0x387..0x388];
const WEIGHTLESS: char = '\u{1}';
/// Stands for the start of a run.
const PLACEHOLDER: char = '\u{2}';

struct Scale<'a> {
    connection: &'a mut Connection,
    collation: Collation,
    /// Of one weight.
    bytes: usize,
}

/// `None` if the server does not have the collation.
pub async fn weights(server: &Server, connection: &mut Connection, name: &str) -> Result<Option<Weights>> {
    let collation = Collation::named(name, "");
    if server.weighable(&collation).is_none_or(|own| own != name) {
        return Ok(None);
    }
    let mut scale = Scale { connection, collation, bytes: 0 };
    let [letter, padded] = ["'a'", "'a '"].map(|text| scale.collated(text));
    let sql =
        format!("SELECT LENGTH(WEIGHT_STRING({letter})), {letter} = {padded}; SET group_concat_max_len = 16777216");
    let Some(row) = scale.connection.rows_unless_refused(&sql).await?.and_then(|mut rows| rows.pop()) else {
        return Ok(None);
    };
    scale.bytes = row.number(0).clamp(1, 2) as usize;

    let (mut weights, others) = (Weights::default(), scale.weigh(&["\u{50000}".into(), "\u{50001}".into()]).await?);
    (weights.pads, weights.others) =
        (row.number(1) == 1, others.first().filter(|it| others.last() == Some(it)).cloned());
    // A character set that lacks a character gives it the weight of `?`.
    let end = if scale.collation.holds("\u{10000}") { u32::MAX } else { 0x1_0000 };
    for range in ASSIGNED {
        for start in range.clone().step_by(0x1000).take_while(|start| *start < end) {
            scale.weigh_characters(start..range.end.min(start + 0x1000), &mut weights).await?;
        }
    }
    if weights.of(&WEIGHTLESS.to_string()).is_empty() {
        for block in ALPHABETS.into_iter().flat_map(|range| range.step_by(BLOCK as usize)).filter(|start| *start < end)
        {
            scale.find_contractions(block..block + BLOCK, &mut weights).await?;
        }
    }
    Ok(Some(weights))
}

impl Scale<'_> {
    fn collated(&self, text: &str) -> String {
        let Collation { charset, rule } = &self.collation;
        format!("CONVERT({text} USING {charset}) COLLATE {charset}_{rule}")
    }

    fn weight_string(&self, text: &str) -> String {
        format!("HEX(WEIGHT_STRING({}))", self.collated(text))
    }

    fn units(&self, hex: &[u8]) -> Result<Vec<u16>> {
        let bytes = hex::decode(hex).map_err(|_| Error::transient("the source gave weights that cannot be read"))?;
        Ok(bytes.chunks(self.bytes).map(|unit| crate::bytes::big_endian(unit) as u16).collect())
    }

    async fn weigh(&mut self, texts: &[String]) -> Result<Vec<Vec<u16>>> {
        let columns: Vec<_> = texts.iter().map(|text| self.weight_string(&text_literal(text))).collect();
        let row = self.connection.row(&format!("SELECT {}", columns.join(", "))).await?;
        (0..texts.len()).map(|at| self.units(row.bytes(at))).collect()
    }

    /// Takes up to 4,096.
    async fn weigh_characters(&mut self, range: Range<u32>, weights: &mut Weights) -> Result<()> {
        let digits: Vec<_> = (0..64).map(|digit| format!("SELECT {digit} d")).collect();
        let (digits, Range { start, end }) = (digits.join(" UNION ALL "), range.clone());
        let numbers = format!("SELECT {start} + high.d * 64 + low.d n FROM ({digits}) high, ({digits}) low");
        let weight = self.weight_string("CHAR(n USING utf32)");
        let sql = format!("SELECT GROUP_CONCAT({weight} ORDER BY n) FROM ({numbers}) numbers WHERE n < {end}");
        let row = self.connection.row(&sql).await?;
        let all: Vec<_> = row.bytes(0).split(|byte| *byte == b',').collect();
        if all.len() != range.len() {
            return Err(Error::transient("the source gave no weight for some characters"));
        }
        for (character, hex) in characters(range).zip(all) {
            weights.push(character, &self.units(hex)?);
        }
        Ok(())
    }

    async fn find_contractions(&mut self, block: Range<u32>, weights: &mut Weights) -> Result<()> {
        let own = || characters(block.clone()).filter(|character| *character > PLACEHOLDER);
        let ends: Vec<_> = own().chain(MARKS.into_iter().flat_map(characters)).collect();
        let pairs = self.extend(own().map(String::from).collect(), &ends, weights).await?;
        // The first two characters of a longer one are a contraction, or else each of them begins one.
        let firsts: BTreeSet<_> = pairs.iter().filter_map(|pair| pair.chars().next()).collect();
        let starts = firsts.iter().flat_map(|first| firsts.iter().map(move |second| format!("{first}{second}")));
        self.extend(starts.chain(pairs).collect(), &ends, weights).await.map(drop)
    }

    /// Adds and returns the contractions that are one of the starts and one of the ends.
    async fn extend(&mut self, mut starts: Vec<String>, ends: &[char], weights: &mut Weights) -> Result<Vec<String>> {
        starts.sort_by_key(String::len);
        let (mut contracting, mut found) = (Vec::new(), Vec::new());
        for starts in starts.chunk_by(|one, next| one.len() == next.len()) {
            // `REPLACE` moves all the rest of its text each time, unless what it puts in has as many bytes.
            let placeholder = PLACEHOLDER.to_string().repeat(starts[0].len());
            let [together, apart] = [String::new(), WEIGHTLESS.to_string()].map(|between| {
                let runs: Vec<_> = ends.iter().map(|end| format!("{placeholder}{between}{end}{WEIGHTLESS}")).collect();
                self.collated(&format!("REPLACE({}, {}, s)", text_literal(&runs.concat()), text_literal(&placeholder)))
            });
            let listed: Vec<_> = starts.iter().map(|start| format!("SELECT {} s", text_literal(start))).collect();
            let sql = format!("SELECT s FROM ({}) starts WHERE {together} <> {apart}", listed.join(" UNION ALL "));
            contracting.extend(self.connection.rows(&sql).await?);
        }
        for start in contracting {
            let runs: Vec<_> = ends.iter().map(|end| format!("{}{end}", start.text(0))).collect();
            for (run, own) in runs.iter().zip(self.weigh(&runs).await?) {
                if weights.of(run) != own {
                    weights.contractions.insert(run.clone(), own);
                    found.push(run.clone());
                }
            }
        }
        Ok(found)
    }
}

fn characters(range: Range<u32>) -> impl Iterator<Item = char> {
    range.filter_map(char::from_u32)
}
