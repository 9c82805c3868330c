//! Deletion vectors, and the Puffin files that hold them.
//!
//! A vector is a Roaring bitmap of all the deleted positions of one data file. Its manifest entry says where in which
//! file it is, so nothing here parses a footer. Other engines do, so a checksum in the footer covers the whole file,
//! beside the CRC that each vector has.

use std::sync::Arc;

use alluvia_model::{Error, Result};
use bytes::Bytes;
use roaring::{RoaringBitmap, RoaringTreemap};
use serde_json::json;

use super::{FileId, StoredFile};
use crate::format::{Metrics, checksum};
use crate::names::{Folder, Held, Holds, Origin};
use crate::partition::Partition;
use crate::storage;

const FILE_MAGIC: &[u8] = b"PFA1";
const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];
/// The field `_pos`.
const POSITION_FIELD_ID: i32 = 2_147_483_645;
/// A reader takes a whole file for any one vector, and this much is one request to object storage.
const FILE_BYTES: u64 = 1 << 20;
/// About what the footer says of a vector, beside its data file's location.
const DESCRIPTION_BYTES: u64 = 200;
/// The footer's JSON ends with these, and the checksum between them.
const CHECKSUM_KEY: &str = r#""alluvia.xxh3":""#;
const JSON_END: &[u8] = br#""}}"#;
/// After the JSON come its length, the flags and the magic.
const ENDING_BYTES: usize = JSON_END.len() + 12;

/// What the manifest says of a deletion vector, beside the location and size of its Puffin file.
#[derive(Clone, Debug)]
pub struct Vector {
    pub data_file: String,
    pub offset: u64,
    pub length: u64,
}

impl Vector {
    /// About what it takes of its file.
    pub fn share(&self) -> u64 {
        self.length + self.data_file.len() as u64 + DESCRIPTION_BYTES
    }
}

/// All the deleted positions of one data file, which is given by its exact location.
pub struct Deleted<'a> {
    pub data_file: &'a str,
    pub partition: &'a Arc<Partition>,
    pub positions: &'a RoaringBitmap,
}

/// Returns an entry for each vector, in order. The Puffin files are added to `written`, and only that holds them.
pub fn write_vectors<'a>(
    folder: &Folder,
    all: impl IntoIterator<Item = Deleted<'a>>,
    written: &mut Vec<Held>,
) -> Result<Vec<Arc<StoredFile>>> {
    let (mut all, mut entries, unheld) = (all.into_iter().peekable(), Vec::new(), Holds::default());
    while all.peek().is_some() {
        let (mut file, mut vectors, mut size) = (FILE_MAGIC.to_vec(), Vec::new(), 0);
        while let Some(deleted) = all.next_if(|_| size < FILE_BYTES) {
            let offset = file.len() as u64;
            encode_vector(deleted.positions, &mut file)?;
            let vector = Vector { data_file: deleted.data_file.to_owned(), offset, length: file.len() as u64 - offset };
            size += vector.share();
            vectors.push((vector, deleted));
        }
        add_footer(&vectors, &mut file);
        let puffin = folder.puffin_file();
        storage::write(puffin.location(), &file)?;
        entries.extend(vectors.into_iter().map(|(vector, deleted)| {
            let held = unheld.hold(puffin.location().to_owned());
            held.mark_committed();
            Arc::new(StoredFile {
                id: FileId::next(),
                held,
                rows: deleted.positions.len(),
                bytes: file.len() as u64,
                partition: deleted.partition.clone(),
                sorted_by: Arc::default(),
                metrics: Metrics::new(&[]),
                vector: Some(vector.into()),
                lineage: Default::default(),
            })
        }));
        written.push(puffin);
    }
    Ok(entries)
}

fn encode_vector(positions: &RoaringBitmap, out: &mut Vec<u8>) -> Result<()> {
    let (mut positions, mut checked) = (positions.clone(), VECTOR_MAGIC.to_vec());
    positions.optimize();
    RoaringTreemap::from_bitmaps([(0, positions)]).serialize_into(&mut checked).map_err(Error::bug)?;
    out.extend((checked.len() as u32).to_be_bytes());
    out.extend(&checked);
    out.extend(crc32fast::hash(&checked).to_be_bytes());
    Ok(())
}

fn add_footer(vectors: &[(Vector, Deleted<'_>)], file: &mut Vec<u8>) {
    let blobs = vectors.iter().map(|(Vector { data_file, offset, length }, deleted)| {
        json!({
            "type": "deletion-vector-v1", "fields": [POSITION_FIELD_ID], "snapshot-id": -1, "sequence-number": -1,
            "offset": offset, "length": length,
            "properties": { "referenced-data-file": data_file, "cardinality": deleted.positions.len().to_string() },
        })
    });
    let blobs = serde_json::Value::from_iter(blobs);
    let start = format!(r#"{{"blobs":{blobs},"properties":{{"created-by":"Alluvia",{CHECKSUM_KEY}"#);
    let length = (start.len() + checksum::DIGITS + JSON_END.len()) as u32;
    let ending = [JSON_END, &length.to_le_bytes(), &[0; 4], FILE_MAGIC].concat();
    file.extend(FILE_MAGIC.iter().chain(start.as_bytes()));
    let digits = checksum::digits(file, &ending);
    file.extend(digits.as_bytes().iter().chain(&ending));
}

/// A whole file of vectors, whichever engine wrote it.
#[derive(Clone)]
pub struct Puffin(Bytes);

impl Puffin {
    /// `size` is what its manifest says.
    pub fn read(location: &str, size: u64) -> Result<Self> {
        let bytes = storage::read(location)?;
        if bytes.len() as u64 != size && Origin::of(location).is_some() {
            return Err(storage::damaged(location, "it is not as long as its manifest says"));
        }
        let digits_at = bytes.len().saturating_sub(checksum::DIGITS + ENDING_BYTES);
        if checksum::resembles(bytes.get(digits_at.saturating_sub(CHECKSUM_KEY.len())..), CHECKSUM_KEY.as_bytes()) {
            checksum::verify(location, &bytes, digits_at)?;
        }
        Ok(Self(bytes))
    }

    /// The deleted positions of one of its vectors.
    pub fn positions(&self, entry: &StoredFile) -> Result<RoaringBitmap> {
        let Vector { offset, length, .. } = entry.vector.as_deref().ok_or_else(|| Error::bug("it is no vector"))?;
        let blob = self.0.get(*offset as usize..offset.saturating_add(*length) as usize);
        let positions = blob.and_then(decode_vector).filter(|positions| positions.len() == entry.rows);
        let positions = positions.ok_or_else(|| {
            let why = format!("the deletion vector at byte {offset} does not match its checksum or its manifest");
            storage::damaged(entry.location(), why)
        })?;
        // No file that is read has positions past 32 bits.
        Ok(positions.bitmaps().find(|(high, _)| *high == 0).map(|(_, low)| low.clone()).unwrap_or_default())
    }
}

fn decode_vector(blob: &[u8]) -> Option<RoaringTreemap> {
    let (length, rest) = blob.split_first_chunk()?;
    let (checked, crc) = rest.split_last_chunk()?;
    let is_intact =
        u32::from_be_bytes(*length) as usize == checked.len() && u32::from_be_bytes(*crc) == crc32fast::hash(checked);
    RoaringTreemap::deserialize_from(checked.strip_prefix(&VECTOR_MAGIC).filter(|_| is_intact)?).ok()
}
