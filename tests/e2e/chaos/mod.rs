//! Faults under random writes and schema changes, with the warehouse compared to the source after each round.
//!
//! A fresh copy would mend a lost row before the comparison saw it. So a round also fails if a table was copied or
//! rebuilt without a cause. The seed fixes the faults, their order and the SQL that follows each; where in the
//! daemon's work a fault lands is still up to the scheduler. `scripts/chaos` sets the two variables for a long run.

mod cloud;
pub mod faults;
mod oracle;
mod pgbench;
pub mod shim;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};
use std::env;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use faults::{Fault, RELOADED, Scene, Victim};
use oracle::{NESTED, NESTED_INPUTS, NESTED_WHOLE, REPLICAS};
use traffic::Traffic;

use crate::support::{Pipeline, Postgres, wait_until};

const FAULTS_A_ROUND: usize = 8;

pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn seeded() -> StdRng {
    let seed = setting("CHAOS_SEED", 1);
    println!("seed {seed}");
    StdRng::seed_from_u64(seed)
}

fn start(pg: &Postgres, pipeline: Pipeline, random: &mut StdRng) -> Victim<Traffic> {
    let traffic = Traffic::new(pg, StdRng::from_rng(random));
    pipeline.set_url(&traffic.proxy().url());
    Victim::start(pipeline, traffic)
}

#[test]
fn no_fault_loses_doubles_or_bends_a_row() {
    let (mut random, wanted) = (seeded(), setting("CHAOS_FAULTS", Fault::ALL.len() as u64));
    let pg = Postgres::with(include_str!("schema.sql"));
    let mut victim = start(&pg, pg.pipeline(include_str!("pipeline.yaml")), &mut random);
    let (mut deck, mut counts) = (Vec::new(), BTreeMap::<Fault, u64>::new());

    for number in 1.. {
        let mut round = Round::begin(&victim);
        for _ in 0..FAULTS_A_ROUND {
            if deck.is_empty() {
                deck = Fault::ALL.to_vec();
                deck.shuffle(&mut random);
            }
            let fault = deck.pop().unwrap();
            round.suffer(&mut victim, fault, StdRng::from_rng(&mut random));
            *counts.entry(fault).or_default() += 1;
        }
        round.finish(&victim);
        oracle::assert_exact(&victim.pipeline, &pg);
        let injected: u64 = counts.values().sum();
        println!("round {number}: exact after {injected} faults");
        if injected >= wanted {
            break;
        }
    }

    victim.pipeline.cli(&["verify"]).ok();
    victim.daemon.stop();
    println!("no row was lost, doubled or different after");
    counts.iter().for_each(|(fault, count)| println!("{count:5} {fault:?}"));
}

struct Round {
    generations: BTreeMap<String, Option<u64>>,
    altered: BTreeSet<&'static str>,
    may_be_copied: BTreeSet<&'static str>,
}

impl Round {
    fn begin(victim: &Victim<Traffic>) -> Self {
        let generations = victim.pipeline.status().tables.into_iter().map(|table| (table.table, table.generation));
        Self { generations: generations.collect(), altered: BTreeSet::new(), may_be_copied: BTreeSet::new() }
    }

    /// Injects the fault until it has really happened, and may then change a schema while the daemon recovers.
    fn suffer(&mut self, victim: &mut Victim<Traffic>, fault: Fault, mut random: StdRng) {
        let (changes_schema, later) = (random.random_bool(0.3), StdRng::from_rng(&mut random));
        if random.random_bool(0.05) {
            println!("  a large transaction");
            victim.scene.flood();
        }
        println!("  {fault:?}");
        if fault == Fault::KillDuringCopy {
            self.may_be_copied.insert(RELOADED);
        }
        wait_until("the fault happens", || victim.inject(fault, &mut random));
        victim.scene.reseed(later);
        if changes_schema {
            let change = victim.scene.change_schema();
            println!("  {}", change.sql);
            // The log cannot always tell where each of two changes came.
            if !self.altered.insert(change.table) || change.needs_copy {
                self.may_be_copied.insert(change.table);
            }
            if NESTED_INPUTS.iter().any(|input| self.may_be_copied.contains(input))
                || change.alters_columns && NESTED_WHOLE.contains(&change.table)
            {
                self.may_be_copied.insert(NESTED);
            }
        }
    }

    /// Waits for the warehouse to catch up, and fails if it got there by a copy that nothing called for.
    fn finish(self, victim: &Victim<Traffic>) {
        let status = victim.daemon.sync();
        for name in REPLICAS.into_iter().chain([NESTED]) {
            let table = status.find(name).unwrap();
            assert_eq!(table.state, "live", "{table:?}");
            let was_copied = table.generation != self.generations[name];
            assert!(!was_copied || self.may_be_copied.contains(name), "`{name}` was copied again without a cause");
        }
    }
}
