//! One seed's run: transactions and faults at random, and then peace, in which everything must catch up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::daemon::Daemon;
use super::file::File;
use super::source::Connector;
use super::world::{Fate, World};

const DAY: i64 = 86_400_000_000;
/// Several times the longest wait between two attempts.
const RECOVERY_SECONDS: u32 = 120;

pub struct Outcome {
    pub steps: Vec<String>,
    pub commits: usize,
}

struct Scenario {
    world: Arc<World>,
    file: File,
    daemon: Arc<Daemon>,
    /// The process that has lost the lease and runs on.
    zombie: Option<u32>,
    tenants: u32,
}

/// Panics with the seed and its steps if the engine is wrong.
pub fn run(seed: u64, faults: usize) -> Outcome {
    let world = World::new(seed);
    let format_version = if seed % 2 == 1 { 3 } else { 2 };
    let file = File { keeps_deleted: seed % 4 < 2, format_version, ..File::new(&world.scheduler) };
    let played = catch_unwind(AssertUnwindSafe(|| Scenario::begin(world.clone(), file).play(faults)));
    let (steps, commits) = (world.steps.lock().clone(), world.oracle.lock().commits);
    assert!(
        played.is_ok(),
        "ALLUVIA_SEED={seed} fails, for the reason above, after these steps:\n{}",
        steps.join("\n")
    );
    Outcome { steps, commits }
}

impl Scenario {
    fn begin(world: Arc<World>, file: File) -> Self {
        world.note(format_args!("{file:?}"));
        let (east, west) = (&world.sources[0], &world.sources[usize::from(file.has_two_sources)]);
        for (source, table) in
            [(east, "tenant_1.orders"), (east, "shop.items"), (west, "tenant_2.orders"), (west, "crm.customers")]
        {
            world.note(source.server.lock().database.create(source.now(), table));
        }
        Self { daemon: Daemon::start(&world, 1, file), world, file, zombie: None, tenants: 2 }
    }

    fn sources(&self) -> &[Connector] {
        &self.world.sources[..=usize::from(self.file.has_two_sources)]
    }

    fn play(mut self, faults: usize) {
        let dice = self.world.scheduler.clone();
        (0..10).for_each(|_| self.write());
        for _ in 0..faults {
            if self.world.small_table_bytes == 0 && dice.one_in(4) {
                self.provoke_fork();
            }
            for _ in 0..=dice.below(if dice.one_in(4) { 20 } else { 4 }) {
                self.write();
                dice.run_for(Duration::from_millis(1 + dice.below(400)));
            }
            self.zombie.take_if(|_| dice.one_in(2)).inspect(|zombie| dice.kill(*zombie));
            self.sources().iter().filter(|_| dice.one_in(3)).for_each(|source| source.server.lock().is_down = false);
            self.fault();
        }

        self.recover();
    }

    /// A fork is short, so writes and faults would seldom meet one by chance.
    fn provoke_fork(&self) {
        let dice = &self.world.scheduler;
        let source = dice.pick(self.sources()).unwrap();
        let told = source.server.lock().database.rewrite_all(source.now(), dice);
        self.world.note(format_args!("{} {told}", source.name));
        for _ in (0..100).take_while(|_| !self.world.oracle.lock().has_fork()) {
            dice.run_for(Duration::from_millis(100));
        }
    }

    fn recover(mut self) {
        let dice = self.world.scheduler.clone();
        self.world.note("the faults end");
        if std::mem::take(&mut self.file.lacks_west) {
            self.daemon.reconfigure(self.file);
        }
        self.zombie.inspect(|zombie| dice.kill(*zombie));
        self.sources().iter().for_each(|source| source.server.lock().is_down = false);
        self.write();
        let has_recovered = (0..RECOVERY_SECONDS).any(|_| {
            dice.run_for(Duration::from_secs(1));
            self.world.oracle.lock().is_caught_up(self.file, &self.world.sources)
        });
        assert!(has_recovered, "some table has not caught up");
        self.daemon.check_errors();
        dice.kill(self.daemon.process);
    }

    fn write(&self) {
        let source = self.world.scheduler.pick(self.sources()).unwrap();
        let told = source.server.lock().database.write(source.now(), &self.world.scheduler);
        self.world.note(format_args!("{} {told}", source.name));
    }

    fn fault(&mut self) {
        let (world, dice) = (self.world.clone(), &self.world.scheduler.clone());
        let source = dice.pick(self.sources()).unwrap().clone();
        let (name, server) = (source.name, &source.server);
        let told = match dice.below(20) {
            0..3 => {
                dice.kill(self.daemon.process);
                let loses_caches = self.zombie.is_none() && dice.one_in(3);
                let has_lost = loses_caches && std::fs::remove_dir_all(world.folder.path().join(".alluvia")).is_ok();
                self.start_next();
                format!("a crash{}", if has_lost { ", which loses the caches" } else { "" })
            }
            3..6 => {
                *world.next_commit.lock() = dice.pick([Fate::Fails, Fate::Ambiguous]).unwrap();
                format!("the next commit: {:?}", world.next_commit.lock())
            }
            6..9 => {
                let mut server = server.lock();
                (server.stream, server.is_down) = (server.stream + 1, server.is_down || dice.one_in(2));
                format!("{name} cuts its connections{}", if server.is_down { ", and is down" } else { "" })
            }
            9..13 => format!("{name} {}", server.lock().database.migrate(source.now(), dice)),
            13..15 => {
                self.file.edit(dice);
                self.daemon.reconfigure(self.file);
                format!("an edit: {:?}", self.file)
            }
            15 => {
                let table =
                    dice.pick(["orders", "tenant_1.orders", "customers", "items", "orders_wide", "totals"]).unwrap();
                self.daemon.reload(table);
                format!("a reload of {table}")
            }
            16 => {
                *world.clock_error.lock() = dice.pick([-30 * DAY, -DAY / 24, 0, DAY / 24, 30 * DAY]).unwrap();
                format!("the machine's clock is {} µs off", world.clock_error.lock())
            }
            17 => self.take_over(),
            18 if dice.one_in(2) => {
                world.oracle.lock().note_lost_log(name);
                let mut server = server.lock();
                (server.stream, server.slot) = (server.stream + 1, None);
                format!("{name} loses its log")
            }
            _ if self.tenants < 4 => {
                self.tenants += 1;
                format!(
                    "{name} {}",
                    server.lock().database.create(source.now(), &format!("tenant_{}.orders", self.tenants))
                )
            }
            _ => format!("{name} {}", server.lock().database.migrate(source.now(), dice)),
        };
        world.note(told);
    }

    fn take_over(&mut self) -> String {
        self.seem_dead();
        self.start_next();
        "a takeover".to_owned()
    }

    /// The holder seems dead without its lease's file, and runs on beside its successor.
    fn seem_dead(&mut self) {
        self.zombie.replace(self.daemon.process).inspect(|zombie| self.world.scheduler.kill(*zombie));
        let files = std::fs::read_dir(self.world.folder.path().join("warehouse/simulated")).into_iter().flatten();
        for file in files.map(Result::unwrap).filter(|file| file.file_name().to_string_lossy().starts_with(".lease-")) {
            std::fs::remove_file(file.path()).unwrap();
        }
    }

    fn start_next(&mut self) {
        self.daemon = Daemon::start(&self.world, self.daemon.process + 1, self.file);
    }
}

#[test]
fn a_shard_that_hangs_inside_a_transaction_holds_up_no_other_that_widens_a_number() {
    let world = World::new(1);
    let (dice, [east, west]) = (&world.scheduler, &world.sources);
    let file = File { has_two_sources: true, has_joins: false, has_views: false, ..File::new(dice) };
    let scenario = Scenario::begin(world.clone(), file);
    let write = |source: &Connector, count| {
        (0..count).for_each(|_| world.note(source.server.lock().database.write(source.now(), dice)));
    };
    write(west, 5);
    dice.run_for(Duration::from_secs(15));
    west.server.lock().is_silent = true;
    write(west, 1);
    dice.run_for(Duration::from_secs(1));

    write(east, 60);
    dice.run_for(Duration::from_secs(60));
    assert!(world.oracle.lock().has_all_of(east), "{}", world.steps.lock().join("\n"));
    west.server.lock().is_silent = false;
    scenario.recover();
}

#[test]
fn a_process_that_is_taken_over_after_it_claimed_a_log_leaves_that_log_alone() {
    let world = World::new(1);
    let (dice, east) = (&world.scheduler, &world.sources[0]);
    let mut scenario = Scenario::begin(world.clone(), File { has_two_sources: false, ..File::new(dice) });
    while world.oracle.lock().commits == 0 {
        dice.run_for(Duration::from_micros(1));
    }
    scenario.seem_dead();
    let successor = world.take_lease(&scenario.file.config(world.folder.path()), "the successor");
    dice.run_for(Duration::from_secs(10));
    assert_eq!(east.server.lock().slot, None, "{}", world.steps.lock().join("\n"));
    drop(successor);
    scenario.start_next();
    scenario.recover();
}

/// Migrations come far more often here than in [`run`], and faults less. It goes on until a member and another table have
/// both been converted.
fn migrate_through_faults(seed: u64, least_rounds: u32) {
    let world = World::new(seed);
    let dice = &world.scheduler;
    let has_converted = |name: &str| world.oracle.lock().converted.iter().any(|table| table.ends_with(name));
    let play = || {
        let mut scenario = Scenario::begin(world.clone(), File::new(dice));
        for round in 0.. {
            (0..4).for_each(|_| scenario.write());
            dice.run_for(Duration::from_millis(1500));
            let source = dice.pick(scenario.sources()).unwrap().clone();
            world.note(source.server.lock().database.migrate(source.now(), dice));
            dice.run_for(Duration::from_millis(dice.below(1500)));
            source.server.lock().is_down = false;
            if dice.one_in(3) {
                scenario.fault();
            }
            if round >= least_rounds && has_converted("orders") && ["customers", "items"].into_iter().any(has_converted)
            {
                break;
            }
            assert!(round < 200, "no conversion has begun");
        }
        scenario.recover();
    };
    let played = catch_unwind(AssertUnwindSafe(play));
    assert!(played.is_ok(), "seed {seed} fails after these steps:\n{}", world.steps.lock().join("\n"));
}

/// Tables and their partitions are truncated far more often here than in [`run`]. It goes on until a member and another table
/// have both had a removal under way at a commit.
fn remove_through_faults(seed: u64, least_rounds: u32) {
    let world = World::new(seed);
    let dice = &world.scheduler;
    world.sources.iter().for_each(|source| source.server.lock().database.steps_per_removal = 12);
    let has_removed = |name: &str| world.oracle.lock().removed.iter().any(|table| table.ends_with(name));
    let play = || {
        let mut scenario =
            Scenario::begin(world.clone(), File { keeps_deleted: seed.is_multiple_of(4), ..File::new(dice) });
        for round in 0.. {
            for _ in 0..8 {
                scenario.write();
                dice.run_for(Duration::from_millis(1 + dice.below(500)));
            }
            scenario.sources().iter().for_each(|source| source.server.lock().is_down = false);
            if dice.one_in(2) {
                scenario.fault();
            }
            if round >= least_rounds && has_removed("orders") && has_removed("customers") {
                break;
            }
            assert!(round < 200, "no removal has begun");
        }
        scenario.recover();
    };
    let played = catch_unwind(AssertUnwindSafe(play));
    assert!(played.is_ok(), "seed {seed} fails after these steps:\n{}", world.steps.lock().join("\n"));
}

#[test]
fn truncated_rows_are_recorded_as_deleted_beside_the_stream() {
    remove_through_faults(std::env::var("ALLUVIA_SEED").map_or(0, |seed| seed.parse().unwrap()), 3);
}

#[test]
fn heavy_removals_meet_faults_and_each_other() {
    let first = std::env::var("ALLUVIA_SEED").map_or(2, |seed| seed.parse().unwrap());
    (first..).step_by(2).take(4).for_each(|seed| remove_through_faults(seed, 20));
}

#[test]
fn tables_and_members_are_converted_beside_the_stream() {
    migrate_through_faults(0, 0);
}

#[test]
fn heavy_conversions_meet_faults_and_each_other() {
    (1..=5).for_each(|seed| migrate_through_faults(2 * seed, 30));
}
