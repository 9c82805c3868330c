//! The engine in a simulated world, in which one seed decides the workload, the faults and the order of everything.
//!
//! Sessions, lanes and the Iceberg sink are the real ones, on a folder in memory. The sources, the clocks, the threads'
//! turns and the fate of each commit are simulated. Every commit is held against the sources' own record of themselves.
//!
//! A failure prints its seed and its steps. `ALLUVIA_SEED=N scripts/test --unit every_commit` runs that seed alone.

mod daemon;
mod database;
mod file;
mod oracle;
mod published;
mod scenario;
mod scheduler;
mod source;
mod world;

use self::scenario::run;

/// For each seed.
const FAULTS: usize = 30;

/// Runs one seed after another until they have had so many faults in all. Says whether any copy had a fork.
fn survive(first_seed: u64, faults: usize) -> bool {
    let (mut survived, mut commits, mut forked) = (0, 0, 0);
    for seed in (first_seed..).take(faults.div_ceil(FAULTS)) {
        let outcome = run(seed, FAULTS);
        (survived, commits) = (survived + FAULTS, commits + outcome.commits);
        forked += outcome.steps.iter().filter(|step| step.contains("and held")).count();
        println!("seeds {first_seed} to {seed}: {survived} faults, {commits} commits checked, {forked} beside a fork");
    }
    forked > 0
}

#[test]
fn every_commit_is_exact_through_faults_and_edits() {
    match std::env::var("ALLUVIA_SEED") {
        Ok(seed) => println!("{}", run(seed.parse().unwrap(), FAULTS).steps.join("\n")),
        Err(_) => assert!(run(0, 12).commits > 0),
    }
}

#[test]
fn heavy_several_seeds_are_exact_and_swap_copies_in_beside_the_stream() {
    assert!(survive(0, 4 * FAULTS));
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(5, 4).steps, run(5, 4).steps);
}

/// `ALLUVIA_FIRST_SEED` lets several processes share the run.
#[test]
#[ignore = "it takes over an hour"]
fn a_hundred_thousand_faults() {
    survive(std::env::var("ALLUVIA_FIRST_SEED").map_or(1000, |seed| seed.parse().unwrap()), 100_000);
}
