//! The `alluvia` command.

mod allocator;
mod check;
mod commands;
mod console;
mod daemon;
mod fleet;
mod http;
mod init;
mod load;
mod logging;
mod progress;
mod query;
mod relocate;
mod report;
mod sign_in;
mod text;

use std::path::{Path, PathBuf};

use alluvia_engine::Command;
use alluvia_model::{Error, ErrorKind};
use alluvia_query::{STACK_BYTES, with_stack};
use clap::{Args, CommandFactory, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Replicates a database's log into denormalized, partitioned, clustered Iceberg tables.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 fine; 1 failed, differs, or a table is suspended; 2 a bad file or usage."
)]
struct Cli {
    #[command(subcommand)]
    action: Action,
    /// How logs are written to standard error. ALLUVIA_LOG sets the level, as in `debug`.
    #[arg(long, global = true, value_enum, env = "ALLUVIA_LOG_FORMAT", default_value_t)]
    log_format: logging::Format,
}

#[derive(Subcommand)]
enum Action {
    /// Print a commented pipeline file for a source: its tables, their layout, and nested tables from foreign keys.
    Init {
        /// postgres://USER:PASSWORD@HOST/DATABASE, mysql://USER:PASSWORD@HOST/DATABASE or kafka://HOST:9092.
        #[arg(long, value_name = "URL")]
        source: String,
    },
    /// Check the file, the source and the warehouse, and print what mends each problem. Changes nothing.
    Check {
        file: PathBuf,
        /// Check the file only, and connect to nothing.
        #[arg(long)]
        offline: bool,
        /// Print one JSON object.
        #[arg(long)]
        json: bool,
    },
    /// Copy the tables, then follow the log until stopped. SIGHUP applies an edited file.
    Run {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Catch up with the source as it stands now, commit and exit.
        #[arg(long)]
        once: bool,
    },
    /// Print a link that signs in to the daemon's console. Run it as the daemon's user.
    Console { file: PathBuf },
    /// Run SQL over the warehouse, with every table at one checkpoint.
    Query {
        file: PathBuf,
        #[command(flatten)]
        arguments: query::QueryArgs,
    },
    /// Show each table's state, rows, files, lag and clustering depth.
    Status {
        file: PathBuf,
        #[arg(long)]
        json: bool,
    },
    /// Compare the warehouse with the source, and name the keys that differ.
    Verify {
        file: PathBuf,
        /// Copy again the tables that differ.
        #[arg(long)]
        repair: bool,
        #[arg(long)]
        json: bool,
    },
    /// Re-cluster and clean up now, to completion.
    Optimize { file: PathBuf },
    /// Copy a table again and swap it in, in one commit.
    Reload {
        file: PathBuf,
        /// Its name in the warehouse or in the source.
        #[arg(required_unless_present = "all", conflicts_with = "all")]
        table: Option<String>,
        /// Every table. This also accepts a source that is another or a restored database.
        #[arg(long)]
        all: bool,
        /// Go on even if the table then loses what no copy can bring back: a damaged file of its past, soft-deleted
        /// rows, or records that its Kafka topic no longer has.
        #[arg(long)]
        accept_loss: bool,
        #[command(flatten)]
        only: Only,
    },
    /// Commit what is whole and read no more until `resume`, also after a restart.
    Pause {
        file: PathBuf,
        #[command(flatten)]
        only: Only,
    },
    /// End a pause.
    Resume {
        file: PathBuf,
        #[command(flatten)]
        only: Only,
    },
    /// Put this file's settings in force, though they are older than those that ran last or hide less.
    Apply { file: PathBuf },
    /// Take up a warehouse whose files were moved, copied or restored to the file's `location`.
    Relocate { file: PathBuf },
    /// Remove the slot and publications that the pipeline made. The warehouse is kept.
    Drop {
        file: PathBuf,
        /// Do not ask first.
        #[arg(long)]
        yes: bool,
        /// Instead, remove from a merged table the rows and the past of a member that is no longer replicated.
        #[arg(long, value_name = "TABLE[ORIGIN]", conflicts_with = "source")]
        member: Option<String>,
        #[command(flatten)]
        only: Only,
    },
    /// Print the JSON Schema of the pipeline file, for editors.
    Schema,
    /// Print a script that completes commands and options in a shell.
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
struct Only {
    /// Only this one of the file's `sources`.
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
}

/// How a command ended. The greater one decides the exit status.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Fine = 0,
    Failed = 1,
    BadInput = 2,
}

impl Ending {
    fn fine_if(is_fine: bool) -> Self {
        if is_fine { Self::Fine } else { Self::Failed }
    }

    fn printing(text: Result<String, Error>) -> Self {
        Self::of(Path::new(""), text.and_then(|text| report::print(&text)).map(|()| Self::Fine))
    }

    /// Prints an error, with the file and line where it has them.
    fn of(file: &Path, result: Result<Self, Error>) -> Self {
        result.unwrap_or_else(|error| {
            logging::error(file, &error);
            if error.kind == ErrorKind::Config { Self::BadInput } else { Self::Failed }
        })
    }
}

/// The usual soft limit of 1,024 is for programs that use `select`, and many tables need more.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

fn main() -> std::io::Result<()> {
    // A query may run on any of these threads.
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    with_stack(|| runtime.block_on(act()));
    Ok(())
}

async fn act() {
    console::query::answer_if_asked().await;
    let cli = Cli::parse();
    logging::start(cli.log_format);
    raise_descriptor_limit();
    let ending = match cli.action {
        Action::Init { source } => Ending::of(Path::new(""), init::run(&source).await),
        Action::Check { file, offline, json } => Ending::of(&file, check::run(&file, offline, json).await),
        Action::Schema => Ending::printing(load::schema_for_editors()),
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "alluvia", &mut script);
            Ending::printing(Ok(String::from_utf8_lossy(&script).into_owned()))
        }
        Action::Run { files, once } => daemon::run(&files, once).await,
        Action::Console { file } => Ending::of(&file, sign_in::print_link(&file)),
        Action::Query { file, arguments } => {
            let result = async { query::run(&file, &load::load(&file)?, arguments).await };
            Ending::of(&file, result.await.map(|()| Ending::Fine))
        }
        Action::Status { file, json } => Ending::of(&file, commands::status(&file, json)),
        Action::Verify { file, repair, json } => Ending::of(&file, commands::verify(&file, repair, json).await),
        Action::Optimize { file } => Ending::of(&file, commands::execute(&file, Command::Optimize).await),
        Action::Reload { file, table, accept_loss, only: Only { source }, .. } => {
            Ending::of(&file, commands::execute(&file, Command::Reload { table, source, accept_loss }).await)
        }
        Action::Pause { file, only: Only { source } } => {
            Ending::of(&file, commands::execute(&file, Command::Pause { source }).await)
        }
        Action::Resume { file, only: Only { source } } => {
            Ending::of(&file, commands::execute(&file, Command::Resume { source }).await)
        }
        Action::Apply { file } => Ending::of(&file, commands::apply(&file).await),
        Action::Relocate { file } => Ending::of(&file, relocate::run(&file)),
        Action::Drop { file, yes, member: Some(member), .. } => {
            Ending::of(&file, commands::drop_member(&file, member, yes).await)
        }
        Action::Drop { file, yes, only, member: None } => {
            Ending::of(&file, commands::drop_sources(&file, only.source.as_deref(), yes).await)
        }
    };
    // Dropping the runtime would wait for blocking work whose result nobody wants any more.
    std::process::exit(ending as i32)
}
