//! Any events are transactions or an error, and each cell of their rows is one value or none.
//!
//! The input is events with `\xfe\xed` between them, each as its type and its body, so that a mutation need not keep a
//! header's length right. Type 0, which no server sends, is a binary JSON document, with its edits after `\xfe\xee`.

#![no_main]

use alluvia_mysql::parsers::{
    Assembler, Cell, Charset, ColumnBuilder, Event, GtidSet, Item, JsonStyle, Kind, Place, RowsEvent, Size, Wire, kind,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut assembler = Assembler::new(true);
    let end = Place::new("binlog.000001", 4).expect("it is a file's name");
    let mut rest = input;
    while !rest.is_empty() {
        let part;
        (part, rest) = split(rest, b"\xfe\xed");
        let [kind, body @ ..] = part else { continue };
        let size = (19 + body.len()) as u32;
        let bytes = [&[1, 0, 0, 0, *kind, 1, 0, 0, 0], &size.to_le_bytes()[..], &[0; 6], body].concat();
        let Ok(event) = Event::parse(&bytes) else { continue };
        match *kind {
            0 => {
                let (document, edits) = split(body, b"\xfe\xee");
                push(Kind::Json, Charset::Utf8, |column| column.push_json(document, edits).is_ok());
            }
            kind::PREVIOUS_GTIDS => drop(GtidSet::from_mysql_event(&event)),
            kind::MARIADB_GTID_LIST => drop(GtidSet::from_mariadb_event(body).map(|set| set.to_mariadb_text())),
            _ => {
                if let Ok(Some((transaction, _))) = assembler.feed(event, &end, |_| true) {
                    transaction.items.iter().for_each(read);
                }
            }
        }
    }
    assembler.open.iter().flat_map(|transaction| &transaction.items).for_each(read);
});

fn split<'a>(bytes: &'a [u8], mark: &[u8; 2]) -> (&'a [u8], &'a [u8]) {
    let found = bytes.windows(2).position(|pair| pair == mark);
    found.map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + 2..]))
}

fn read(item: &Item) {
    let Item::Rows { map, event, .. } = item else { return };
    let Ok(rows) = RowsEvent::parse(event.header().event_type_raw(), event.data(), map) else { return };
    // Later cells take no other path, and building their columns would slow the search.
    let mut budget = 0..12;
    let _ = rows.for_each(|before, after| {
        let cells = before.iter().enumerate().chain(after.iter().enumerate());
        for ((at, cell), _) in cells.filter(|(_, cell)| !matches!(cell, Cell::Null | Cell::Absent)).zip(&mut budget) {
            match (*cell, before.get(at)) {
                (Cell::Edits(edits), Some(Cell::Value(document))) => {
                    push(Kind::Json, Charset::Utf8, |column| column.push_json(document, edits).is_ok());
                }
                (Cell::Value(bytes), _) => {
                    for (kind, charset) in kinds(map.columns[at]) {
                        push(kind, charset, |column| column.push_cell(map.columns[at], bytes).is_ok());
                    }
                }
                _ => {}
            }
        }
    });
}

fn push(kind: Kind, charset: Charset, add: impl FnOnce(&mut ColumnBuilder) -> bool) {
    let mut column = ColumnBuilder::new(kind, charset, JsonStyle::Since8);
    let is_added = add(&mut column);
    assert_eq!(column.finish().len(), usize::from(is_added));
}

/// The columns of a real table that the log could describe in this way.
fn kinds(wire: Wire) -> impl Iterator<Item = (Kind, Charset)> {
    let labels = || vec![Some("a".to_owned()), None, Some("c".to_owned())];
    let kinds = match wire {
        Wire::Integer(bytes) => [false, true].map(|is_unsigned| Kind::Integer { bytes, is_unsigned }).to_vec(),
        Wire::Decimal { precision: precision @ 1..=65, scale } if scale <= precision => {
            vec![Kind::Decimal { precision, scale }]
        }
        Wire::Bit(bytes @ 1..=8) => vec![Kind::Bit(bytes * 8 - 7), Kind::Bit(bytes * 8)],
        Wire::Time(digits @ ..=6) | Wire::Datetime(digits @ ..=6) | Wire::Timestamp(digits @ ..=6) => {
            vec![Kind::Time(digits), Kind::Datetime(digits), Kind::Timestamp(digits)]
        }
        Wire::Enum(_) | Wire::Set(_) => vec![Kind::Enum(labels()), Kind::Set(labels())],
        Wire::Sized(_) | Wire::Compressed(_) => {
            vec![Kind::Bytes(Size::Fixed(4)), Kind::Geometry, Kind::Uuid, Kind::Inet4, Kind::Inet6]
        }
        Wire::OldTime | Wire::OldDatetime | Wire::OldTimestamp => {
            vec![Kind::Time(0), Kind::Datetime(0), Kind::Timestamp(0)]
        }
        _ => vec![Kind::Float, Kind::Double, Kind::Year, Kind::Date, Kind::Json],
    };
    let texts = [Charset::Utf8, Charset::Utf16 { is_big_endian: true }, Charset::Utf32];
    let texts = texts.map(|charset| (Kind::Text(Size::Fixed(4)), charset));
    kinds.into_iter().map(|kind| (kind, Charset::Utf8)).chain(texts).filter(move |(kind, _)| kind.is_written_as(wire))
}
