//! A dump against a scripted server, whose bytes arrive in any pieces and may be damaged.

use std::path::Path;

use alluvia_model::Result;
use futures::FutureExt;
use mysql_common::binlog::consts::{BinlogChecksumAlg, BinlogVersion, TransactionPayloadCompressionType};
use mysql_common::binlog::events::{self as library, FormatDescriptionEvent, TransactionPayloadEvent};
use mysql_common::proto::MySerialize;
use rand::rngs::StdRng;
use rand::{Rng, RngCore, SeedableRng};
use tokio::io::AsyncWriteExt;

use super::receiver::{LARGEST_HELD, Receiver};
use super::{Dump, Until, kind};
use crate::position::{Landmark, Place};
use crate::wire::{Packets, framed};

/// An event's type and data.
type Plain = (u8, Vec<u8>);

fn encoded((kind, data): &Plain, end: usize, checksum_bytes: usize) -> Vec<u8> {
    let (size, end) = ((19 + data.len() + checksum_bytes) as u32, end as u32);
    let bytes = [&[1, 0, 0, 0, *kind, 1, 0, 0, 0], &size.to_le_bytes()[..], &end.to_le_bytes(), &[0, 0], data].concat();
    [&bytes, &crc32fast::hash(&bytes).to_le_bytes()[..checksum_bytes]].concat()
}

fn noise(random: &mut StdRng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    random.fill_bytes(&mut bytes);
    bytes
}

/// Rows, and their commit.
fn transaction(random: &mut StdRng, events: usize, longest: usize) -> Vec<Plain> {
    let mut rows = || {
        let length = random.random_range(0..=longest);
        (kind::WRITE_ROWS, noise(random, length))
    };
    (0..events).map(|_| rows()).chain([(kind::XID, vec![9; 8])]).collect()
}

fn unpacked(events: &[Plain]) -> Vec<u8> {
    events.iter().map(|event| encoded(event, 0, 0)).collect::<Vec<_>>().concat()
}

/// The library writes the fields, so that they are not read as only we would write them.
fn payload_of(compression: TransactionPayloadCompressionType, packed: &[u8], unpacked_size: usize) -> Plain {
    let mut data = Vec::new();
    TransactionPayloadEvent::new(packed.len() as u64, compression, unpacked_size as u64, packed).serialize(&mut data);
    (kind::TRANSACTION_PAYLOAD, data)
}

fn compressed(events: &[Plain]) -> Plain {
    let bytes = unpacked(events);
    payload_of(TransactionPayloadCompressionType::ZSTD, &zstd::encode_all(&bytes[..], 1).unwrap(), bytes.len())
}

/// The events of a file, the first of which is its format description.
fn file(events: &[Plain], has_checksums: bool) -> Vec<Vec<u8>> {
    let description = [&b"\x04\08.4.0"[..], &[0; 49], &[19], &[0; 41], &[has_checksums.into()]].concat();
    let (mut all, mut end) = (vec![encoded(&(kind::FORMAT_DESCRIPTION, description), 0, 4)], 4);
    let checksum_bytes = if has_checksums { 4 } else { 0 };
    for event in events {
        end += 19 + event.1.len() + checksum_bytes;
        all.push(encoded(event, end, checksum_bytes));
    }
    all
}

fn sent(file: &[Vec<u8>]) -> Vec<u8> {
    let mut sequence = 0;
    let packets = file.iter().map(|event| [&[0], &event[..]].concat()).chain([vec![0xfe, 0, 0, 2, 0]]);
    packets.map(|packet| framed(&packet, &mut sequence)).collect::<Vec<_>>().concat()
}

/// The events that are handed out, the format description aside, and the last landmark or the error.
/// The bytes arrive in pieces of at most `piece`, and each wait for one is cancelled.
async fn read(bytes: Vec<u8>, piece: usize, scratch: Option<&Path>) -> (Vec<Plain>, Result<Option<Landmark>>) {
    let (mut server, client) = tokio::io::duplex(piece);
    tokio::spawn(async move { server.write_all(&bytes).await });
    let receiver = Receiver::new(Packets::new(Box::new(client)), scratch.map(Path::to_owned));
    let mut dump = Dump::new(receiver, &Place::new("binlog.000001", 4).unwrap(), Until::LogEnds);
    let mut events = Vec::new();
    loop {
        match dump.next().now_or_never() {
            None => tokio::task::yield_now().await,
            Some(Ok(Some(event))) if event.header().event_type_raw() == kind::FORMAT_DESCRIPTION => {}
            Some(Ok(Some(event))) => events.push((event.header().event_type_raw(), event.data().to_vec())),
            Some(Ok(None)) => return (events, Ok(dump.landmark())),
            Some(Err(error)) => return (events, Err(error)),
        }
    }
}

/// Small transactions must not need it.
fn no_folder() -> Option<&'static Path> {
    Some(Path::new("/dev/null/scratch"))
}

fn marker() -> Plain {
    (kind::TRANSACTION_PAYLOAD, Vec::new())
}

#[tokio::test]
async fn events_are_the_same_however_they_are_packed_and_split() {
    for seed in 0..100 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (mut logged, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..4 {
            let events = transaction(random, seed as usize % 5, 300);
            let bytes = unpacked(&events);
            let payload = match random.random_range(0..3) {
                0 => None,
                1 => Some(payload_of(TransactionPayloadCompressionType::NONE, &bytes, bytes.len())),
                _ => Some(compressed(&events)),
            };
            expected.extend(payload.iter().map(|_| marker()).chain(events.clone()));
            logged.extend(payload.map_or(events, |payload| vec![payload]));
        }
        let file = file(&logged, seed % 2 == 0);
        let (events, landmark) = read(sent(&file), random.random_range(1..60), no_folder()).await;
        assert_eq!(events, expected, "seed {seed}");

        // Earlier releases stored the library's digest.
        let format = FormatDescriptionEvent::new(BinlogVersion::Version4);
        let format = format.clone().with_footer(library::Event::read(&format, &file[0][..]).unwrap().footer());
        let last = library::Event::read(&format, &file.last().unwrap()[..]).unwrap();
        let offset = (last.header().log_pos() - last.header().event_size()).into();
        let digest = last.calc_checksum(BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32);
        assert_eq!(landmark, Ok(Some(Landmark { offset, digest })), "seed {seed}");
    }
}

#[tokio::test]
async fn a_large_transaction_goes_through_a_file_unless_only_its_landmark_is_wanted() {
    let events = transaction(&mut StdRng::seed_from_u64(0), 400, 8000);
    let (payload, scratch) = (compressed(&events), tempfile::tempdir().unwrap());
    assert!(payload.1.len() > LARGEST_HELD);
    let mut file = file(&[payload], true);
    std::fs::remove_dir(scratch.path()).unwrap();
    let (whole, landmark) = read(sent(&file), 50_000, Some(scratch.path())).await;
    assert!(whole[1..] == events && landmark.as_ref().is_ok_and(Option::is_some));
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
    assert_eq!(read(sent(&file), 50_000, None).await, (vec![marker()], landmark));
    assert!(read(sent(&file), 50_000, no_folder()).await.1.unwrap_err().to_string().contains("cannot keep"));

    file[1][LARGEST_HELD] ^= 1;
    let (none, error) = read(sent(&file), 50_000, Some(scratch.path())).await;
    assert!(none.is_empty() && error.unwrap_err().to_string().contains("fails its checksum"));
}

#[tokio::test]
async fn a_transaction_that_is_cut_short_or_damaged_never_reaches_its_commit() {
    use TransactionPayloadCompressionType::ZSTD;
    for seed in 0..600 {
        let random = &mut StdRng::seed_from_u64(seed);
        let events = transaction(random, 3, 200);
        let bytes = unpacked(&events);
        let packed = zstd::encode_all(&bytes[..], 1).unwrap();
        let cut = |random: &mut StdRng, bytes: &[u8]| bytes[..random.random_range(0..bytes.len())].to_vec();
        let with = |payload| sent(&file(&[payload], true));
        let mut file = file(&[compressed(&events)], true);
        let stream = match seed % 8 {
            0 => cut(random, &sent(&file)[..sent(&file).len() - 9]),
            1 => sent(&[file[0].clone(), cut(random, &file[1])]),
            2 => sent(&[file[0].clone(), [&file[1][..], &[0]].concat()]),
            3 => {
                // Past the type, whose change would make it another event.
                let at = random.random_range(5..file[1].len());
                file[1][at] ^= 1 << random.random_range(0..8);
                sent(&file)
            }
            4 => with(payload_of(ZSTD, &cut(random, &packed), bytes.len())),
            5 => with(payload_of(ZSTD, &packed, random.random_range(0..bytes.len()))),
            6 => with(payload_of(ZSTD, &[packed.clone(), packed].concat(), bytes.len())),
            _ => with(compressed(&[compressed(&events)])),
        };
        let (read, end) = read(stream, 64, no_folder()).await;
        assert!(end.is_err() && read.iter().all(|event| event.0 != kind::XID), "seed {seed}");
    }
}

#[tokio::test]
async fn any_damage_to_a_log_with_no_checksums_ends_in_events_or_an_error() {
    let mut errors = 0;
    for seed in 0..1000 {
        let random = &mut StdRng::seed_from_u64(seed);
        let events = transaction(random, 2, 20);
        let mut bytes = sent(&file(&[compressed(&events), events[0].clone()], false));
        for _ in 0..3 {
            let at = random.random_range(0..bytes.len());
            bytes[at] = random.random();
        }
        errors += usize::from(read(bytes, 4096, no_folder()).await.1.is_err());
    }
    assert!((1..1000).contains(&errors), "{errors}");
}
