//! The checksums in metadata files. Each is the XXH3 of all the file's other bytes, in a place that other engines pass
//! over: the first entry of an Avro file's header, and the last key of a JSON file.
//!
//! A file that has none there is taken as it is. It is an earlier build's or another engine's.

use alluvia_model::Result;
use xxhash_rust::xxh3::Xxh3Default;

use crate::names::Origin;
use crate::storage;

pub const DIGITS: usize = 16;
const AVRO_KEY: &str = "alluvia.xxh3";
/// The key comes after the magic, the number of entries and the key's length.
const AVRO_KEY_AT: usize = 6;
const AVRO_DIGITS_AT: usize = AVRO_KEY_AT + AVRO_KEY.len() + 1;
pub const JSON_KEY: &str = "alluvia-xxh3";
const JSON_END: &[u8] = b"\"}";

/// The checksum of what comes before and after it.
pub fn digits(before: &[u8], after: &[u8]) -> String {
    let mut hasher = Xxh3Default::new();
    hasher.update(before);
    hasher.update(after);
    format!("{:0DIGITS$x}", hasher.digest())
}

/// Whether the bytes begin with the mark of a checksum. One byte may differ, so that a flipped bit cannot hide it.
pub fn resembles(bytes: Option<&[u8]>, mark: &[u8]) -> bool {
    let start = bytes.and_then(|bytes| bytes.get(..mark.len()));
    start.is_some_and(|start| start.iter().zip(mark).filter(|(found, own)| found != own).count() <= 1)
}

pub fn verify(location: &str, file: &[u8], digits_at: usize) -> Result<()> {
    match file.split_at_checked(digits_at).and_then(|(before, rest)| Some((before, rest.split_at_checked(DIGITS)?))) {
        Some((before, (stored, after))) if stored == digits(before, after).as_bytes() => Ok(()),
        _ => Err(storage::damaged(location, "it does not match its checksum")),
    }
}

/// Keeps the checksum's place in a header.
pub fn avro_entry() -> (&'static str, String) {
    (AVRO_KEY, "0".repeat(DIGITS))
}

/// Fills in the [`avro_entry`] that the file's header begins with.
pub fn seal_avro(mut file: Vec<u8>) -> Vec<u8> {
    let (before, rest) = file.split_at_mut(AVRO_DIGITS_AT);
    let (own, after) = rest.split_at_mut(DIGITS);
    own.copy_from_slice(digits(before, after).as_bytes());
    file
}

pub fn verify_avro(location: &str, file: &[u8]) -> Result<()> {
    let has_one = resembles(file.get(AVRO_KEY_AT..), AVRO_KEY.as_bytes());
    if has_one { verify(location, file, AVRO_DIGITS_AT) } else { Ok(()) }
}

/// Adds a last key to an object that has others.
pub fn seal_json(mut file: Vec<u8>) -> Vec<u8> {
    file.pop();
    file.extend(json_start().as_bytes());
    file.extend(digits(&file, JSON_END).as_bytes());
    file.extend(JSON_END);
    file
}

/// An engine that keeps the keys that it does not know may carry an old checksum into a file of its own.
pub fn verify_json(location: &str, file: &[u8]) -> Result<()> {
    let digits_at = file.len().saturating_sub(DIGITS + JSON_END.len());
    let start = json_start();
    let has_one = resembles(file.get(digits_at.saturating_sub(start.len())..), start.as_bytes())
        && Origin::of(location).is_some();
    if has_one { verify(location, file, digits_at) } else { Ok(()) }
}

fn json_start() -> String {
    format!(",\"{JSON_KEY}\":\"")
}
