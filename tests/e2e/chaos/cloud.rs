//! The same rounds on S3 with a REST catalog, where any request may be refused, throttled or left unanswered.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::*;
use crate::support::gateway::{Gateway, Response};
use crate::support::seaweed::Seaweed;

/// Those that need no disk under the warehouse.
const FAULTS: [Fault; 4] = [Fault::Kill, Fault::StateDeleted, Fault::SourceCrash, Fault::StateOutdated];

#[derive(Default)]
struct Weather {
    errors: AtomicU64,
    lost_replies: AtomicU64,
    /// How many more requests fail in a row, which is more than are retried.
    outage: AtomicU64,
}

fn spoil(gateway: &Gateway, random: StdRng) -> Arc<Weather> {
    let (weather, random) = (Arc::new(Weather::default()), Mutex::new(random));
    let seen = weather.clone();
    gateway.answer(move |request| {
        let is_out = seen.outage.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
        // What changes something is spoiled more often, as that is where the harm would be.
        let luck = random.lock().unwrap().random_range(0..if request.method == "GET" { 200 } else { 50 });
        let (count, answer) = match if is_out { 0 } else { luck } {
            0 => (&seen.errors, Response::of(503, "<Error><Code>SlowDown</Code></Error>")),
            1 => (&seen.errors, Response::of(429, "")),
            2 => (&seen.lost_replies, Response::of(500, "")),
            3 => (&seen.lost_replies, Response::default()),
            _ => return request.send(),
        };
        if !is_out && luck >= 2 {
            request.send();
        }
        count.fetch_add(1, SeqCst);
        answer
    });
    weather
}

#[test]
fn no_fault_on_s3_with_a_rest_catalog_loses_doubles_or_bends_a_row() {
    let (weed, mut random) = (Seaweed::start(), seeded());
    let pg = Postgres::with(include_str!("schema.sql"));
    let mut victim = start(&pg, weed.pipeline(&pg, "chaos", include_str!("pipeline.yaml"), ""), &mut random);
    let weathers = [&weed.s3, &weed.catalog].map(|gateway| spoil(gateway, StdRng::from_rng(&mut random)));

    for number in 1..=setting("CHAOS_FAULTS", 1).div_ceil(FAULTS_A_ROUND as u64) {
        let (mut round, mut deck) = (Round::begin(&victim), FAULTS);
        deck.shuffle(&mut random);
        for (fault, weather) in deck.into_iter().zip(weathers.iter().cycle()) {
            round.suffer(&mut victim, fault, StdRng::from_rng(&mut random));
            victim.daemon.wait_log("following the log");
            weather.outage.store(random.random_range(1..12), SeqCst);
            victim.scene.burst();
            wait_until("the outage is over", || weather.outage.load(SeqCst) == 0);
        }
        round.finish(&victim);
        oracle::assert_exact(&victim.pipeline, &pg);
        println!("round {number}: exact");
    }
    victim.pipeline.cli(&["verify"]).ok();
    for (service, weather) in ["S3", "the catalog"].into_iter().zip(weathers) {
        let (errors, lost) = (weather.errors.load(SeqCst), weather.lost_replies.load(SeqCst));
        println!("{service}: {errors} requests refused, {lost} carried out with a lost or wrong reply");
        assert!(errors > 0 && lost > 0);
    }
}
