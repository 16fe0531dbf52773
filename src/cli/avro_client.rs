//! `flumix avro-client`: sends lines to an `avro` source, through an agent with one sink.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::event::BatchBuilder;
use crate::{Agent, Batch, BoxError, Config, EventSender};

const MAX_LINE: usize = 16 << 20;
const READ_BYTES: usize = 1 << 20;
const SENT_SUFFIX: &str = ".COMPLETED";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The host of the avro source
    #[arg(short = 'H', long, required_unless_present = "rpc_props", requires = "port")]
    host: Option<String>,
    /// Its port
    #[arg(short, long, requires = "host")]
    port: Option<u16>,
    /// The file whose lines to send [default: stdin]
    #[arg(short = 'F', long)]
    filename: Option<PathBuf>,
    /// Send each file in this folder, and rename it to NAME.COMPLETED
    #[arg(long, conflicts_with = "filename")]
    dirname: Option<PathBuf>,
    /// A file of `name = value` lines: the headers of every event
    #[arg(short = 'R', long = "headerFile", value_name = "FILE")]
    header_file: Option<PathBuf>,
    /// A file with `hosts = h1`, `hosts.h1 = HOST:PORT` and any settings of the avro sink
    #[arg(short = 'P', long = "rpcProps", value_name = "FILE")]
    rpc_props: Option<PathBuf>,
    /// Ignored: there is no JVM to configure
    #[arg(short, long, hide = true)]
    conf: Option<PathBuf>,
    /// Set a property, such as javax.net.ssl.trustStore=ca.jks
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    property: Vec<String>,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode, BoxError> {
        let config: Config = serde_json::from_value(json!({
            "sources": {"lines": {"type": "input", "channels": "queue"}},
            "channels": {"queue": {"type": "memory"}},
            "sinks": {"client": self.sink_settings()?},
        }))?;
        let given = self.property.iter().filter_map(|property| property.split_once('='));
        let config = given.fold(config, |config, (key, value)| config.property(key, value));
        let headers = properties(self.header_file.as_deref())?;
        let files = self.files()?;
        let size = |file| fs::metadata(file).ok().filter(|it| it.is_file()).map(|it| it.len());
        let total = files.as_ref().and_then(|files| files.iter().map(size).sum());
        actix::System::new().block_on(async {
            let agent = Agent::builder().config(config).start().await?;
            let sender = agent.sender("lines")?;
            let progress = progress_bar(total)?;
            let mut upload = Upload { agent, sender, headers, progress, events: 0 };
            let outcome = match &files {
                None => upload.send(io::stdin()).await,
                Some(files) => upload.send_files(files, self.dirname.is_some()).await,
            };
            upload.progress.finish_and_clear();
            eprintln!("{} events were acknowledged", upload.events);
            outcome.map(|()| ExitCode::SUCCESS)
        })
    }

    fn sink_settings(&self) -> Result<BTreeMap<String, String>, BoxError> {
        let mut settings = properties(self.rpc_props.as_deref())?;
        let client = settings.remove("client.type");
        if client.is_some_and(|client| !client.eq_ignore_ascii_case("default")) {
            return Err("only `client.type = default` is supported".into());
        }
        let first = settings.remove("hosts").and_then(|names| {
            settings.get(&format!("hosts.{}", names.split_whitespace().next()?)).cloned()
        });
        settings.retain(|key, _| !key.starts_with("hosts."));
        let given = self.host.as_ref().zip(self.port).map(|(host, port)| format!("{host}:{port}"));
        let peer = given.or(first).unwrap_or_default();
        let (host, port) = (peer.rsplit_once(':')).ok_or(
            "name the source with -H and -p, or with `hosts = h1` and `hosts.h1 = HOST:PORT`",
        )?;
        let fixed = [("type", "avro"), ("channel", "queue"), ("hostname", host), ("port", port)];
        settings.extend(fixed.map(|(key, value)| (key.to_owned(), value.to_owned())));
        Ok(settings)
    }

    /// The files to send, or none for stdin.
    fn files(&self) -> Result<Option<Vec<PathBuf>>, BoxError> {
        let Some(folder) = &self.dirname else {
            return Ok(self.filename.clone().map(|file| vec![file]));
        };
        let mut files = Vec::new();
        for entry in fs::read_dir(folder).map_err(with_path(folder))? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            let name = name.to_string_lossy();
            if path.is_file() && !name.starts_with('.') && !name.ends_with(SENT_SUFFIX) {
                files.push(path);
            }
        }
        files.sort_by_cached_key(|file| {
            (fs::metadata(file).and_then(|it| it.modified()).ok(), file.clone())
        });
        Ok(Some(files))
    }
}

struct Upload {
    agent: Agent,
    sender: EventSender,
    headers: BTreeMap<String, String>,
    progress: ProgressBar,
    events: usize,
}

impl Upload {
    async fn send_files(&mut self, files: &[PathBuf], renames: bool) -> Result<(), BoxError> {
        for file in files {
            let sent = file.with_added_extension(&SENT_SUFFIX[1..]);
            if renames && sent.exists() {
                return Err(format!("{} exists already; move it away", sent.display()).into());
            }
            self.send(File::open(file).map_err(with_path(file))?).await?;
            if renames {
                fs::rename(file, sent).map_err(with_path(file))?;
            }
        }
        Ok(())
    }

    /// Sends each line of `input`. The reads block this thread, but the agent runs on its own threads.
    async fn send(&mut self, input: impl Read) -> Result<(), BoxError> {
        // A byte order mark is dropped, and UTF-16 that has one becomes UTF-8.
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let text =
            decoder.utf8_passthru(true).strip_bom(true).build(self.progress.wrap_read(input));
        let mut input = BufReader::with_capacity(READ_BYTES, text);
        let mut batch = BatchBuilder::default();
        let mut line = Vec::new();
        while input.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut line)? > 0 {
            let text = line.strip_suffix(b"\n").unwrap_or(&line);
            if text.len() > MAX_LINE {
                return Err("a line is over 16 MiB".into());
            }
            batch.push(text.strip_suffix(b"\r").unwrap_or(text));
            line.clear();
            if !input.buffer().contains(&b'\n') {
                self.deliver(batch.finish()).await?;
            }
        }
        Ok(())
    }

    /// Sends a batch and waits for its acknowledgement. It fails at the sink's first fault, where a
    /// long-running agent would retry.
    async fn deliver(&mut self, mut batch: Batch) -> Result<(), BoxError> {
        for (name, value) in &self.headers {
            batch.set_header(name, value);
        }
        let events = batch.len();
        let fault = async {
            loop {
                tokio::time::sleep(Duration::from_millis(50)).await;
                if let Some(fault) =
                    self.agent.status().sink("client").and_then(|sink| sink.fault.clone())
                {
                    return fault;
                }
            }
        };
        tokio::select! {
            biased;
            safe = self.sender.send_safe(batch) => safe?,
            fault = fault => return Err(fault.into()),
        }
        self.events += events;
        Ok(())
    }
}

/// A progress bar, which is drawn only if stderr is a terminal.
fn progress_bar(total: Option<u64>) -> Result<ProgressBar, BoxError> {
    let (bar, template) = match total {
        Some(total) => {
            (ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
        }
        None => (ProgressBar::no_length(), "{bytes} {bytes_per_sec}"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?))
}

/// The `name = value` lines of a file.
fn properties(file: Option<&Path>) -> Result<BTreeMap<String, String>, BoxError> {
    let Some(file) = file else { return Ok(BTreeMap::new()) };
    let text = fs::read_to_string(file).map_err(with_path(file))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let pair = |line: &str| {
        let (name, value) = line.split_at(line.find(['=', ':', ' ', '\t']).unwrap_or(line.len()));
        let value = value.trim_start();
        (name.to_owned(), value.strip_prefix(['=', ':']).unwrap_or(value).trim_start().to_owned())
    };
    Ok(lines.filter(|line| !line.is_empty() && !line.starts_with(['#', '!'])).map(pair).collect())
}

/// Puts `path` before an error's message.
fn with_path(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}
