//! Results as text, on standard output.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::Duration;

use alluvia_engine::{Outcome, SourceStatus, Status, TableStatus};
use alluvia_model::{Context, Error, ErrorKind, Result};
use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;

use crate::text::printable_lines;

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context(ErrorKind::Fatal, "cannot write the result"),
    }
}

pub fn json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::bug)
}

pub fn status(status: &Status) -> String {
    let activity = if status.running { "running" } else { "not running" };
    let Some(committed_at) = status.committed_at else {
        return format!("{}: {activity}, with no checkpoint yet", status.pipeline);
    };
    let has_several = status.sources.len() > 1;
    let position = status.position.as_deref().unwrap_or("no position yet");
    let at = if has_several { String::new() } else { format!(", at {position}") };
    let mut lines =
        vec![format!("{}: {activity}{at}, committed {}", status.pipeline, committed_at.format("%F %T UTC"))];
    lines.extend(
        status
            .paused
            .iter()
            .map(|it| format!("Paused since {}, until `alluvia resume`. {}", it.since.format("%F %T UTC"), it.effect)),
    );
    lines.extend(status.error.iter().map(|error| format!("Retrying after: {error}")));
    let is_notable = |source: &&SourceStatus| has_several || (source.paused.is_some() && status.paused.is_none());
    lines.extend(status.sources.iter().filter(is_notable).map(source));

    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(["table", "state", "rows", "files", "size", "lag", "depth"]);
    table.add_rows(status.tables.iter().map(row));
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    lines.push(table.trim_fmt());

    // Changes and history tables come after their table, and share its source and its cause.
    let mut explained = HashSet::new();
    for table in &status.tables {
        for member in &table.members {
            if let Some(cause) =
                member.cause.as_ref().filter(|_| explained.insert((vec![&member.source_name], &member.source)))
            {
                lines.push(format!("{}[{}] is {}: {cause}", table.table, member.origin, member.state));
                lines.extend(member.remedy.iter().map(|remedy| format!("  remedy: {remedy}")));
            }
        }
        let is_first =
            table.source.as_ref().is_none_or(|source| explained.insert((table.sources.iter().collect(), source)));
        if is_first && table.members.is_empty() {
            lines.extend(table.cause.iter().map(|cause| format!("{} is {}: {cause}", table.table, table.state)));
            lines.extend(table.remedy.iter().map(|remedy| format!("  remedy: {remedy}")));
        }
        lines.extend(table.migration.iter().map(|it| {
            let (name, percent, left) = (&table.table, it.percent, HumanCount(it.rows_left));
            format!("{name} is migrating to its new layout: {percent}% done, {left} rows to go")
        }));
        for warning in &table.warnings {
            lines.push(format!("warning: {}: {}\n  remedy: {}", table.table, warning.cause, warning.remedy));
        }
    }
    for target in status.targets.iter().filter(|_| status.running) {
        let behind = target.lag_seconds.map_or_else(|| "-".to_owned(), lag);
        lines.push(format!("Target {}: lag {behind}", target.name));
        lines.extend(target.error.iter().map(|error| format!("  retrying after: {error}")));
    }
    lines.extend(status.assertions.iter().map(ToString::to_string));
    if status.exceptions > 0 {
        lines.push(format!("_exceptions has {} values that were stored as NULL.", HumanCount(status.exceptions)));
    }
    printable_lines(&lines.join("\n"))
}

fn source(source: &SourceStatus) -> String {
    let SourceStatus { name, state, .. } = source;
    let mut line = format!("Source {name}: {state}");
    line.extend(source.position.iter().map(|position| format!(", at {position}")));
    line.extend(source.lag_seconds.map(|seconds| format!(", lag {}", lag(seconds))));
    line.extend(source.error.iter().map(|error| format!("\n  retrying after: {error}")));
    if source.has_claim {
        line += "\n  It may still keep its log for the pipeline.";
        line += &format!(
            "\n  remedy: stop the daemon, put it back in the file, and run `alluvia drop FILE --source {name}`"
        );
    }
    line
}

fn row(table: &TableStatus) -> [String; 7] {
    let state = match table.copy {
        Some(copy) => format!("{} {}%", table.state, (copy.rows * 100 / copy.expected_rows.max(1)).min(99)),
        None => table.state.to_owned(),
    };
    let figure = |text: String| if table.generation.is_some() { text } else { "-".to_owned() };
    [
        table.table.clone(),
        state,
        figure(HumanCount(table.rows).to_string()),
        figure(table.files.to_string()),
        figure(ByteSize(table.bytes).to_string()),
        table.lag_seconds.map_or_else(|| "-".to_owned(), lag),
        figure(format!("{:.1}", table.clustering_depth)),
    ]
}

fn lag(seconds: f64) -> String {
    let unit = if seconds < 3600.0 { 1 } else { 60 };
    let rounded = Duration::from_secs(seconds as u64 / unit * unit);
    if seconds < 60.0 { format!("{seconds:.1}s") } else { humantime::format_duration(rounded).to_string() }
}

pub fn verified(outcome: &Outcome) -> String {
    let reports = outcome.reports.iter().map(ToString::to_string);
    let unchecked = outcome.unchecked.iter().map(|it| {
        let cause = it.state.cause().map(|cause| format!(": {cause}")).unwrap_or_default();
        format!("{}: not compared, as it is {}{cause}", it.table, it.state.name())
    });
    let unread = outcome.unread_sources.iter().map(|(name, cause)| format!("Source {name}: not compared: {cause}"));
    let repaired = outcome.reloaded.iter().map(|table| format!("{table}: repaired"));
    let assertions = outcome.assertions.iter().map(ToString::to_string);
    printable_lines(
        &reports.chain(unchecked).chain(unread).chain(repaired).chain(assertions).collect::<Vec<_>>().join("\n"),
    )
}
