//! The commands that work whether or not the daemon is running.

use std::io::{self, IsTerminal};
use std::path::Path;

use alluvia_engine::{Command, Outcome, Pipeline};
use alluvia_model::{Context, Error, ErrorKind, Result, TableState};
use prometheus::Registry;
use tokio_util::sync::CancellationToken;

use crate::daemon::stop_on_signal;
use crate::load::load;
use crate::{Ending, progress, report};

pub fn status(file: &Path, json: bool) -> Result<Ending> {
    let status = alluvia_engine::status(&load(file)?)?;
    report::print(&if json { report::json(&status)? } else { report::status(&status) })?;
    Ok(Ending::fine_if(status.suspended().next().is_none()))
}

pub async fn verify(file: &Path, repair: bool, json: bool) -> Result<Ending> {
    let mut outcome = outcome_of(file, Command::Verify { repair }).await?;
    let config = load(file)?;
    outcome.assertions = alluvia_engine::check_assertions(&config, config.memory_limit()).await;
    report::print(&if json { report::json(&outcome)? } else { report::verified(&outcome) })?;
    let is_equal = outcome.reports.iter().all(|report| report.is_equal() || outcome.reloaded.contains(&report.table));
    let is_whole = outcome.unread_sources.is_empty()
        && outcome.unchecked.iter().all(|table| matches!(table.state, TableState::Skipped(_)));
    Ok(Ending::fine_if(is_equal && is_whole && outcome.assertions.iter().all(|it| it.holds == Some(true))))
}

/// Runs a command whose result is the state that it leaves the tables in.
pub async fn execute(file: &Path, command: Command) -> Result<Ending> {
    outcome_of(file, command).await?;
    report::print(&report::status(&alluvia_engine::status(&load(file)?)?)).map(|()| Ending::Fine)
}

async fn outcome_of(file: &Path, command: Command) -> Result<Outcome> {
    let pipeline = Pipeline::new(load(file)?, &Registry::new(), &stop_on_signal()?)?;
    let _bars = progress::show(pipeline.clone());
    pipeline.execute(command).await
}

pub async fn apply(file: &Path) -> Result<Ending> {
    Pipeline::new(load(file)?, &Registry::new(), &CancellationToken::new())?.apply().await?;
    let done = format!("The settings of {} are in force. The tables follow them at the next run.", file.display());
    report::print(&done).map(|()| Ending::Fine)
}

pub async fn drop_sources(file: &Path, only: Option<&str>, yes: bool) -> Result<Ending> {
    let pipeline = Pipeline::new(load(file)?, &Registry::new(), &CancellationToken::new())?;
    let config = pipeline.config();
    if !yes && config.has_slot(only)? && !pipeline.is_held_elsewhere() {
        let (place, tables) =
            only.map_or((String::new(), "every table"), |name| (format!(" on `{name}`"), "its tables"));
        let name = &config.name.value;
        confirm(&format!(
            "Remove the slot and publications of `{name}`{place}? Its next run will copy {tables} again."
        ))?;
    }
    let removed = pipeline.drop_sources(only).await?;
    let lines: String = removed.iter().map(|what| format!("Removed {what}.\n")).collect();
    let nothing = if removed.is_empty() { "The source has nothing that this pipeline made.\n" } else { "" };
    report::print(&format!("{lines}{nothing}The warehouse is kept.")).map(|()| Ending::Fine)
}

pub async fn drop_member(file: &Path, member: String, yes: bool) -> Result<Ending> {
    let pipeline = Pipeline::new(load(file)?, &Registry::new(), &CancellationToken::new())?;
    if !yes && !pipeline.is_held_elsewhere() {
        confirm(&format!("Remove the rows, changes and history of `{member}` from the warehouse?"))?;
    }
    pipeline.drop_member(member.clone()).await?;
    report::print(&format!("Removed {member}. The tables that are made from it follow at the next run."))
        .map(|()| Ending::Fine)
}

fn confirm(question: &str) -> Result<()> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context(ErrorKind::Fatal, "cannot read the answer")?;
    if !io::stdin().is_terminal() {
        eprintln!();
    }
    let is_agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    is_agreed.then_some(()).ok_or_else(|| Error::fatal("nothing was removed").remedy("answer `yes`, or pass --yes"))
}
