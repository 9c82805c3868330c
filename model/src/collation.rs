//! Which texts a source's collation holds to be equal, by the weights that the source itself has given.
//!
//! Two texts are equal when their weights are, which are those of their characters in order. A text is *respelled* by
//! writing its weights back as characters, one for one, so two respelled texts are the same exactly when the weights are.
//! Where a plain character has the weights, it is the one that is written. So a plain text is respelled as its lower
//! case, as it is where no weights are known.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::{Arc, PoisonError, RwLock};

use serde::{Deserialize, Serialize};

/// The characters that no usual collation holds to be equal, but for the case of ASCII's.
pub const PLAIN: [RangeInclusive<char>; 2] = [' '..='~', '\u{4e00}'..='\u{9fa5}'];
/// A weight that is no plain character's is written as the character that lies so far past this one.
const OTHER_WEIGHTS: u32 = 0xf_0000;

/// A collation's name fixes its weights for good, so all the pipelines of a process share them.
static KNOWN: RwLock<BTreeMap<String, Arc<Collation>>> = RwLock::new(BTreeMap::new());

/// A collation that has one level of weights.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Weights {
    /// Ascending, each with the end of its weights in `units`.
    characters: Vec<(char, u32)>,
    units: Vec<u16>,
    /// The runs of two or three characters that have other weights together than apart.
    pub contractions: BTreeMap<String, Vec<u16>>,
    /// The weights of all other characters. With none, each has its own, by Unicode's rule for unassigned ones.
    pub others: Option<Vec<u16>>,
    /// Trailing spaces do not count, nor does what weighs as they do.
    pub pads: bool,
}

impl Weights {
    /// Characters must come in ascending order, and after `others` is set.
    pub fn push(&mut self, character: char, weights: &[u16]) {
        if self.others.as_deref().unwrap_or(&unassigned(character)) != weights {
            self.units.extend(weights);
            self.characters.push((character, self.units.len() as u32));
        }
    }

    /// Without regard to padding.
    pub fn of(&self, mut text: &str) -> Vec<u16> {
        let mut weights = Vec::with_capacity(text.len());
        while let Some(first) = text.chars().next() {
            let run = |count: usize| {
                let end = text.char_indices().nth(count - 1).map(|(at, last)| at + last.len_utf8())?;
                Some((end, self.contractions.get(&text[..end])?))
            };
            let contraction = if self.contractions.is_empty() { None } else { run(3).or_else(|| run(2)) };
            match (contraction, self.characters.binary_search_by_key(&first, |(character, _)| *character)) {
                (Some((_, own)), _) => weights.extend(own),
                (None, Ok(at)) => {
                    let start = at.checked_sub(1).map_or(0, |before| self.characters[before].1);
                    weights.extend(self.units.get(start as usize..self.characters[at].1 as usize).unwrap_or_default());
                }
                (None, Err(_)) => weights.extend(self.others.as_deref().unwrap_or(&unassigned(first))),
            }
            text = &text[contraction.map_or(first.len_utf8(), |(end, _)| end)..];
        }
        weights
    }
}

fn unassigned(character: char) -> [u16; 2] {
    [0xfbc0 + (character as u32 >> 15) as u16, character as u16 | 0x8000]
}

pub struct Collation {
    weights: Weights,
    /// The plain characters by their one or two weights.
    plain: HashMap<(u16, Option<u16>), char>,
    space: Vec<u16>,
    /// Printable ASCII is respelled as its lower case, with no look at the weights.
    lowers_ascii: bool,
}

impl Collation {
    pub fn known(name: &str) -> Option<Arc<Self>> {
        KNOWN.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    pub fn learn(name: &str, weights: Weights) {
        let mut plain = HashMap::new();
        for character in PLAIN.into_iter().flatten().filter(|character| !character.is_ascii_uppercase()) {
            if let own @ ([first] | [first, _]) = &weights.of(character.encode_utf8(&mut [0; 4]))[..] {
                plain.entry((*first, own.get(1).copied())).or_insert(character);
            }
        }
        let mut collation = Self { space: weights.of(" "), weights, plain, lowers_ascii: false };
        let ascii = String::from_iter(PLAIN[0].clone());
        collation.lowers_ascii = collation.respell(&ascii) == ascii.to_ascii_lowercase()
            && !collation.weights.contractions.keys().any(|run| run.is_ascii());
        KNOWN.write().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned(), Arc::new(collation));
    }

    /// One text for all that equal this one.
    pub fn respell(&self, text: &str) -> String {
        if self.lowers_ascii && !text.ends_with(' ') && text.bytes().all(|byte| PLAIN[0].contains(&byte.into())) {
            return text.to_ascii_lowercase();
        }
        let weights = self.weights.of(text);
        let (mut rest, mut respelled) = (&weights[..], String::with_capacity(text.len()));
        while let Some(shorter) =
            rest.strip_suffix(&self.space[..]).filter(|it| self.weights.pads && it.len() < rest.len())
        {
            rest = shorter;
        }
        while let Some(&first) = rest.split_off_first() {
            let single = self.plain.get(&(first, None));
            let pair = single.is_none().then(|| self.plain.get(&(first, Some(*rest.first()?)))).flatten();
            rest = &rest[usize::from(pair.is_some())..];
            respelled.extend(single.or(pair).copied().or(char::from_u32(OTHER_WEIGHTS + u32::from(first))));
        }
        respelled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_are_respelled_alike_exactly_where_their_weights_are() {
        let mut weights = Weights { pads: true, ..Weights::default() };
        (' '..='~').for_each(|character| weights.push(character, &[character.to_ascii_uppercase() as u16]));
        for (character, own) in [('\u{a0}', &[32][..]), ('\u{ad}', &[]), ('ß', &[83, 83]), ('é', &[69]), ('ø', &[900])]
        {
            weights.push(character, own);
        }
        weights.contractions.insert("l·".to_owned(), vec![76]);
        Collation::learn("made up", weights);
        let respell = |text| Collation::known("made up").unwrap().respell(text);
        assert_eq!(["éß", "l·L", "a\u{ad}B\u{a0} ", "A中 "].map(respell), ["ess", "ll", "ab", "a中"]);
        assert!(respell("ø") != respell("o") && respell("😀") != respell("😁"));
    }
}
