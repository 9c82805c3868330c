//! A file's per-column counts and bounds.

use apache_avro::types::Value as Avro;
use serde_json::{Value as Json, json};

use super::avro::{self, Decoder, Encoder};

/// The name, field id, key id and value id of each map, in the order of a manifest: four of counts, two of bounds.
const MAPS: [(&str, i32, i32, i32); 6] = [
    ("column_sizes", 108, 117, 118),
    ("value_counts", 109, 119, 120),
    ("null_value_counts", 110, 121, 122),
    ("nan_value_counts", 137, 138, 139),
    ("lower_bounds", 125, 126, 127),
    ("upper_bounds", 128, 129, 130),
];
const COUNT_MAPS: usize = 4;
/// Greater ids are Iceberg's own, such as those of row lineage.
const MAX_FIELD_ID: i32 = i32::MAX - 200;

/// Bounds are in Iceberg's single-value form. They leave out NULL and NaN.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ColumnMetrics {
    pub bytes: Option<u64>,
    pub values: Option<u64>,
    pub nulls: Option<u64>,
    pub nans: Option<u64>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

/// The metrics of all columns, encoded as a manifest has them.
#[derive(Debug)]
pub struct Metrics(Box<[u8]>);

impl Metrics {
    pub fn new(columns: &[(i32, ColumnMetrics)]) -> Self {
        let count = |map: usize| {
            let of = |it: &ColumnMetrics| [it.bytes, it.values, it.nulls, it.nans][map];
            columns.iter().filter_map(|(id, column)| Some((i64::from(*id), of(column)?.cast_signed()))).collect()
        };
        let bound = |map: usize| {
            let bounds = columns.iter().map(|(id, column)| (i64::from(*id), [&column.lower, &column.upper][map]));
            bounds.filter_map(|(id, bound)| Some((id, bound.as_deref()?))).collect()
        };
        Self::encode(std::array::from_fn(count), std::array::from_fn(bound))
    }

    pub(super) fn from_manifest(data_file: &Avro) -> Self {
        let pairs = |map: usize| {
            let pairs =
                if let Some(Avro::Array(pairs)) = avro::field(data_file, MAPS[map].0) { &pairs[..] } else { &[] };
            pairs.iter().filter_map(|pair| Some((avro::number(pair, "key")?, pair)))
        };
        let count = |map| pairs(map).filter_map(|(id, pair)| Some((id, avro::number(pair, "value")?))).collect();
        let bound = |map| {
            let bounds = pairs(COUNT_MAPS + map).filter_map(|(id, pair)| match avro::field(pair, "value")? {
                Avro::Bytes(bytes) => Some((id, &bytes[..])),
                _ => None,
            });
            bounds.collect()
        };
        Self::encode(std::array::from_fn(count), std::array::from_fn(bound))
    }

    fn encode(counts: [Vec<(i64, i64)>; COUNT_MAPS], bounds: [Vec<(i64, &[u8])>; 2]) -> Self {
        let mut out = Encoder::default();
        for map in &counts {
            out.long(1).array(map, |out, (id, count)| out.long(*id).long(*count));
        }
        for map in &bounds {
            out.long(1).array(map, |out, (id, bound)| out.long(*id).bytes(bound));
        }
        Self(out.0.into())
    }

    pub fn column(&self, field_id: i32) -> ColumnMetrics {
        let mut input = Decoder(&self.0);
        let [bytes, values, nulls, nans] =
            [(); COUNT_MAPS].map(|()| find(&mut input, field_id, Decoder::long).map(i64::cast_unsigned));
        let [lower, upper] = [(); 2].map(|()| find(&mut input, field_id, Decoder::bytes).map(<[u8]>::to_vec));
        ColumnMetrics { bytes, values, nulls, nans, lower, upper }
    }

    /// The table's columns that the file stores.
    pub fn field_ids(&self) -> impl Iterator<Item = i32> {
        let mut input = Decoder(&self.0);
        let (_is_present, sizes) = (input.long(), input.long());
        (0..sizes).map(move |_| (input.long() as i32, input.long()).0).filter(|id| *id <= MAX_FIELD_ID)
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub(super) fn encoded(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn avro_fields() -> impl Iterator<Item = Json> {
        MAPS.into_iter().enumerate().map(|(at, (name, id, key, value))| {
            let kind = if at < COUNT_MAPS { "long" } else { "bytes" };
            let pair = vec![avro::required(key, "key", "int"), avro::required(value, "value", kind)];
            let pair = avro::record(&format!("k{key}_v{value}"), pair);
            avro::optional(id, name, json!({ "type": "array", "logicalType": "map", "items": pair }))
        })
    }
}

/// Reads past one map, keeping the value of one key.
fn find<'a, T>(input: &mut Decoder<'a>, field_id: i32, decode: fn(&mut Decoder<'a>) -> T) -> Option<T> {
    let (_is_present, pairs) = (input.long(), input.long());
    let pair = |_| (input.long(), decode(input));
    let found =
        (0..pairs).map(pair).fold(None, |found, (id, value)| found.or((id == i64::from(field_id)).then_some(value)));
    if pairs > 0 {
        input.long();
    }
    found
}
