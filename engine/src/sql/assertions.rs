//! `assertions`: queries that must return no rows.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_model::{Error, Located, Result};
use alluvia_query::{STACK_BYTES, Statement, text_rows};
use chrono::Utc;
use futures::{FutureExt, TryStreamExt};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Sql, SqlOptions};
use crate::config::PipelineConfig;
use crate::observed::{AssertionStatus, Observed};

const SAMPLE_ROWS: usize = 10;
const SAMPLE_CHARS: usize = 200;
/// By default, rounds take a twentieth of the time at most.
const PAUSE_FACTOR: u32 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);

/// Runs each of them now, over the newest checkpoint.
pub async fn check_assertions(config: &PipelineConfig, memory_bytes: usize) -> Vec<AssertionStatus> {
    let mut found = Vec::new();
    for (name, text) in config.assertions.iter() {
        let mut status = AssertionStatus { name: name.value.clone(), ..AssertionStatus::default() };
        // A panic in DataFusion would end the rounds, and leave the last results standing for good.
        let outcome = AssertUnwindSafe(count_failing(config, text, memory_bytes, &mut status)).catch_unwind().await;
        match outcome.unwrap_or_else(|_| Err(Error::bug("the query panicked"))) {
            Ok(()) => status.holds = Some(status.failing_rows == 0),
            Err(error) => {
                let error = in_assertion(name, error);
                let line = error.line.map(|line| format!("line {line}: ")).unwrap_or_default();
                status =
                    AssertionStatus { name: status.name, error: Some(format!("{line}{error}")), ..Default::default() };
            }
        }
        found.push(AssertionStatus { checked_at: Some(Utc::now()), ..status });
    }
    found
}

async fn count_failing(
    config: &PipelineConfig,
    text: &str,
    memory_bytes: usize,
    status: &mut AssertionStatus,
) -> Result<()> {
    let sql = Sql::open(config, SqlOptions { memory_bytes: Some(memory_bytes), is_exempt: true, as_of: None })?;
    let query = sql.prepare(&Statement::parse_select(text)?).await?;
    status.columns = query.columns();
    let mut answer = query.run().await?;
    while let Some(batch) = answer.try_next().await? {
        status.failing_rows += batch.num_rows() as u64;
        let wanted = (SAMPLE_ROWS - status.sample.len()).min(batch.num_rows());
        status.sample.extend(text_rows(&batch.slice(0, wanted), SAMPLE_CHARS)?);
    }
    Ok(())
}

pub(super) fn in_assertion(name: &Located<String>, error: Error) -> Error {
    error.within(format!("the assertion `{}`", name.value)).at(name.line)
}

/// Runs them in rounds until the guard is dropped. They have one thread of their own, so that they hold up neither the
/// apply thread nor the connectors.
pub fn watch(config: impl Fn() -> Arc<PipelineConfig> + Send + 'static, observed: Arc<Observed>) -> Result<DropGuard> {
    let (stop, span) = (CancellationToken::new(), tracing::Span::current());
    let (stopped, runtime) = (stop.clone(), tokio::runtime::Builder::new_current_thread().enable_all().build());
    let runtime = runtime.map_err(Error::bug)?;
    let thread = std::thread::Builder::new().name("assertions".into()).stack_size(STACK_BYTES);
    let work = move || {
        let mut shown = Vec::new();
        span.in_scope(|| runtime.block_on(stopped.run_until_cancelled(rounds(&config, &observed, &mut shown))));
        publish(&observed, &mut shown, Vec::new());
    };
    thread.spawn(work).map_err(Error::bug)?;
    Ok(stop.drop_guard())
}

async fn rounds(config: &impl Fn() -> Arc<PipelineConfig>, observed: &Observed, shown: &mut Vec<AssertionStatus>) {
    // Tables that are in their first copy would only make them fail.
    while !observed.now.lock().is_ready {
        tokio::time::sleep(POLL).await;
    }
    loop {
        let (file, started) = (config(), Instant::now());
        publish(observed, shown, check_assertions(&file, file.shares().assertions).await);
        let by_default = (started.elapsed() * PAUSE_FACTOR).max(SHORTEST_PAUSE);
        let (pause, ended) = (file.assertion_interval.as_ref().map_or(by_default, |it| it.0), Instant::now());
        while ended.elapsed() < pause && Arc::ptr_eq(&file, &config()) {
            tokio::time::sleep(POLL).await;
        }
    }
}

fn publish(observed: &Observed, shown: &mut Vec<AssertionStatus>, found: Vec<AssertionStatus>) {
    let (failing_rows, errors) = (&observed.metrics.assertion_failing_rows, &observed.metrics.assertion_error);
    // Removing a series fails only where there is none.
    for gone in shown.iter().filter(|old| found.iter().all(|new| new.name != old.name)) {
        let _ = (failing_rows.remove_label_values(&[&gone.name]), errors.remove_label_values(&[&gone.name]));
    }
    for status in &found {
        let assertion = status.name.as_str();
        errors.with_label_values(&[assertion]).set(status.error.is_some().into());
        match status.holds {
            Some(_) => failing_rows.with_label_values(&[assertion]).set(status.failing_rows as f64),
            None => drop(failing_rows.remove_label_values(&[assertion])),
        }
        // The rows, and errors that may quote a value, stay out of the log.
        if shown.iter().find(|old| old.name == assertion).map_or(Some(true), |old| old.holds) != status.holds {
            match status.holds {
                Some(true) => tracing::info!(assertion, "holds again"),
                Some(false) => {
                    tracing::warn!(assertion, rows = status.failing_rows, "fails; `alluvia status` says more")
                }
                None => tracing::warn!(assertion, "cannot be run; `alluvia status` says why"),
            }
        }
    }
    observed.now.lock().assertions.clone_from(&found);
    *shown = found;
}

impl std::fmt::Display for AssertionStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (name, rows) = (&self.name, self.failing_rows);
        match (&self.error, self.holds) {
            (Some(error), _) => write!(f, "assertion {name}: cannot be run: {error}"),
            (None, None) => write!(f, "assertion {name}: not run yet"),
            (None, Some(true)) => write!(f, "assertion {name}: holds"),
            (None, Some(false)) => {
                write!(f, "assertion {name}: fails for {rows} {}", if rows == 1 { "row" } else { "rows" })?;
                self.sample.iter().try_for_each(|row| {
                    let values = row.iter().map(|value| value.as_deref().unwrap_or("NULL"));
                    let pairs: Vec<_> =
                        self.columns.iter().zip(values).map(|(name, value)| format!("{name}={value}")).collect();
                    write!(f, "\n  {}", alluvia_query::printable(&pairs.join(", ")))
                })
            }
        }
    }
}
