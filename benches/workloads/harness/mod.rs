//! Times entrants in turns on one input, checks what they wrote, and prints a table.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::process::{Process, is_installed, wait_until};

/// A slow entrant gets its rate over this long.
const TIME_LIMIT: Duration = Duration::from_secs(15);

/// Wires source `r` through the memory channel `c` to the sink `k`, which writes one file in `out`.
pub const TO_FILE: &str = "
a.sources = r
a.channels = c
a.sinks = k
a.sources.r.channels = c
a.channels.c.type = memory
a.sinks.k.type = file_roll
a.sinks.k.channel = c
a.sinks.k.sink.directory = out
a.sinks.k.sink.rollInterval = 0
";

pub const TUNED: &str = "
a.sources.r.batchSize = 10000
a.channels.c.capacity = 100000
a.channels.c.transactionCapacity = 10000
a.sinks.k.sink.batchSize = 10000
";

/// What many real configs carry from Flume's guide.
pub const TUTORIAL: &str = "
a.channels.c.capacity = 1000
a.channels.c.transactionCapacity = 100
";

pub const RUN_AGENT: &str = "exec \"$FLUMIX\" agent -f config --state-dir state";

pub struct Bench {
    filters: Vec<String>,
    pub runs: usize,
    scratch: TempDir,
}

/// One way to do a workload. It runs in a folder of its own, and writes into `out` there.
pub struct Entrant<'a> {
    name: String,
    command: String,
    config: String,
    /// The program that must be installed.
    needs: Option<&'static str>,
    feed: Option<Box<Feed<'a>>>,
}

type Feed<'a> = dyn Fn(&Path) -> Instant + 'a;

impl<'a> Entrant<'a> {
    /// A shell command.
    pub fn tool(name: &str, command: &str) -> Self {
        let (name, command) = (name.to_owned(), command.to_owned());
        Self { name, command, config: String::new(), needs: None, feed: None }
    }

    /// The binary, with `settings` on top of [`TO_FILE`].
    pub fn flumix(name: &str, settings: &str) -> Self {
        Self { config: format!("{TO_FILE}{settings}"), ..Self::tool(name, RUN_AGENT) }
    }

    /// Another collector, if it is installed. `config` is in the file `config`, with `$PWD` as the
    /// entrant's folder.
    pub fn peer(program: &'static str, arguments: &str, config: &str) -> Self {
        let tool = Self::tool(program, &format!("exec {program} {arguments}"));
        Self { config: config.to_owned(), needs: Some(program), ..tool }
    }

    /// Replaces its command.
    #[allow(dead_code, reason = "used by workloads behind features")]
    pub fn run_by(self, command: &str) -> Self {
        Self { command: command.to_owned(), ..self }
    }

    /// Has `feed` send the input once the entrant is started. It returns when it began to.
    #[allow(dead_code, reason = "used by workloads behind features")]
    pub fn fed_by(self, feed: impl Fn(&Path) -> Instant + 'a) -> Self {
        Self { feed: Some(Box::new(feed)), ..self }
    }
}

/// A workload's input size, and the output that shows it was done.
pub struct Course<'a> {
    pub input_bytes: usize,
    pub expected: &'a [u8],
    /// Whether lines may come in another order, as they do from several files.
    pub any_order: bool,
}

impl<'a> Course<'a> {
    /// The output is the input.
    pub fn copy_of(input: &'a [u8]) -> Self {
        Self { input_bytes: input.len(), expected: input, any_order: false }
    }

    /// Panics unless `output` is what was expected or, if it is shorter, the start of that.
    fn check(&self, output: &[u8], entrant: &str) {
        let sorted = |text| {
            let mut lines: Vec<&[u8]> = <[u8]>::split(text, |&byte| byte == b'\n').collect();
            lines.sort_unstable();
            lines
        };
        let right = match self.any_order {
            true if output.len() < self.expected.len() => {
                let (expected, whole) = (sorted(self.expected), memchr::memrchr(b'\n', output));
                let lines = sorted(&output[..whole.unwrap_or(0)]);
                lines.iter().all(|line| expected.binary_search(line).is_ok())
            }
            true => sorted(output) == sorted(self.expected),
            false => self.expected.starts_with(output),
        };
        assert!(right && !output.is_empty(), "{entrant} wrote the wrong output");
    }
}

struct Lap {
    megabytes_per_second: f64,
    cpu_seconds_per_gigabyte: f64,
    peak_mib: Option<f64>,
    finished: bool,
}

impl Bench {
    pub fn from_arguments() -> Self {
        Self {
            filters: std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect(),
            runs: std::env::var("FLUMIX_BENCH_RUNS").map_or(3, |runs| runs.parse().unwrap()),
            // Beside the build, since a temporary folder may be in memory.
            scratch: TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
        }
    }

    /// Whether the command line asks for this workload.
    pub fn wants(&self, workload: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| workload.contains(filter))
    }

    /// Writes a file that entrants find at `../NAME`.
    pub fn provide(&self, name: &str, content: &[u8]) -> PathBuf {
        let path = self.scratch.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// A new folder for one run, with an empty `out` and the file `config`.
    pub fn folder(&self, config: &str) -> TempDir {
        let folder = TempDir::new_in(&self.scratch).unwrap();
        let config = config.replace("$PWD", folder.path().to_str().unwrap());
        fs::write(folder.path().join("config"), config).unwrap();
        fs::create_dir(folder.path().join("out")).unwrap();
        // So that no run pays for the writes of the one before.
        rustix::fs::sync();
        folder
    }

    /// Prints each entrant's median run. The first entrant is the one that the rest are compared to.
    pub fn race(&self, title: &str, course: &Course<'_>, mut entrants: Vec<Entrant<'_>>) {
        entrants.retain(|entrant| entrant.needs.is_none_or(is_installed));
        let mut laps: Vec<Vec<Lap>> = entrants.iter().map(|_| Vec::new()).collect();
        for _ in 0..self.runs {
            for (entrant, laps) in entrants.iter().zip(&mut laps) {
                // One run to the time limit tells enough.
                if laps.iter().all(|lap| lap.finished) {
                    laps.push(self.lap(entrant, course));
                }
            }
        }
        println!("\n| {title} | MB/s | ÷ first | CPU s/GB | peak MiB |\n|---|--:|--:|--:|--:|");
        let mut first = None;
        for (entrant, laps) in entrants.iter().zip(laps) {
            let lap = median(laps, |lap| lap.megabytes_per_second);
            let (rate, cpu) = (lap.megabytes_per_second, lap.cpu_seconds_per_gigabyte);
            let ratio = rate / *first.get_or_insert(rate);
            let peak = lap.peak_mib.map(|peak| format!("{peak:.0}")).unwrap_or_default();
            let note = if lap.finished { "" } else { " (first 15 s)" };
            println!("| {}{note} | {rate:.0} | {ratio:.2} | {cpu:.2} | {peak} |", entrant.name);
        }
    }

    /// Times an entrant until all of its output is in its files.
    fn lap(&self, entrant: &Entrant<'_>, course: &Course<'_>) -> Lap {
        let folder = self.folder(&entrant.config);
        let (out, launched) = (folder.path().join("out"), Instant::now());
        let process = Process::start(&entrant.command, folder.path());
        let begun = entrant.feed.as_ref().map_or(launched, |feed| feed(folder.path()));
        let (mut written, wanted) = (0, course.expected.len() as u64);
        let finished = wait_until(TIME_LIMIT, || {
            written = files_in(&out).iter().flat_map(fs::metadata).map(|file| file.len()).sum();
            written >= wanted
        });
        let seconds = begun.elapsed().as_secs_f64();
        let peak_mib = process.peak_mib().filter(|_| !entrant.config.is_empty());
        let cpu = process.stop();
        let output = read_all(&out);
        let log = fs::read_to_string(folder.path().join("log")).unwrap();
        course.check(&output, &format!("{} (its log: {log:.2000})", entrant.name));
        assert!(finished || entrant.needs.is_some(), "{} did not finish: {log}", entrant.name);
        let share = |output: u64| course.input_bytes as f64 * output as f64 / wanted as f64;
        Lap {
            megabytes_per_second: share(written) / 1e6 / seconds,
            cpu_seconds_per_gigabyte: cpu.as_secs_f64() / (share(output.len() as u64) / 1e9),
            peak_mib,
            finished,
        }
    }
}

pub fn median<T>(mut items: Vec<T>, key: impl Fn(&T) -> f64) -> T {
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    items.swap_remove(items.len() / 2)
}

/// The files below `folder`, in the order of their names.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

pub fn read_all(folder: &Path) -> Vec<u8> {
    Vec::from_iter(files_in(folder).iter().map(|file| fs::read(file).unwrap())).concat()
}
