//! Times entrants in turns on one input, checks what they wrote, and prints a table.

mod course;
mod entrant;
pub mod input;
mod process;

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub use self::course::Course;
pub use self::entrant::*;
use self::process::MemoryUse;
pub use self::process::{Process, bytes_in, connect, free_address, is_installed, wait_until};
use crate::support::files_in;

/// A slow entrant gets its rate over this long.
const TIME_LIMIT: Duration = Duration::from_secs(15);

pub struct Bench {
    filters: Vec<String>,
    pub runs: usize,
    scratch: TempDir,
}

/// One run of an entrant.
#[derive(Clone, Copy)]
pub struct Lap {
    pub seconds: f64,
    pub megabytes_per_second: f64,
    pub cpu_seconds_per_gigabyte: f64,
    /// Peak resident memory, of the larger agent if there are two.
    pub peak_mib: f64,
    /// The largest sample of the anonymous part of resident memory, which leaves out mapped code.
    pub anonymous_mib: f64,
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

    /// A new folder for one run, with an empty `out` and the file `config`, in which `$PWD` stands
    /// for the folder.
    pub fn folder(&self, config: &str) -> TempDir {
        let folder = TempDir::new_in(&self.scratch).unwrap();
        let config = config.replace("$PWD", folder.path().to_str().unwrap());
        fs::write(folder.path().join("config"), config).unwrap();
        fs::create_dir(folder.path().join("out")).unwrap();
        // So that no run pays for the writes of the one before.
        rustix::fs::sync();
        folder
    }

    /// Prints each entrant's median run, and returns them. The first entrant is the one that the
    /// rest are compared to.
    pub fn race(
        &self,
        title: &str,
        course: &Course<'_>,
        mut entrants: Vec<Entrant<'_>>,
    ) -> Vec<(String, Lap)> {
        entrants.retain(|entrant| entrant.peer.is_none_or(is_installed));
        let laps = self.in_turns(&entrants, |entrant| self.lap(entrant, course));
        println!("\n| {title} | MB/s | ÷ first | CPU s/GB | peak MiB | anonymous MiB |");
        println!("|---|--:|--:|--:|--:|--:|");
        for (entrant, lap) in entrants.iter().zip(&laps) {
            let (rate, cpu) = (lap.megabytes_per_second, lap.cpu_seconds_per_gigabyte);
            let ratio = rate / laps[0].megabytes_per_second;
            let is_collector = !entrant.config.is_empty();
            let [peak, anonymous] = [lap.peak_mib, lap.anonymous_mib]
                .map(|mib| if is_collector { format!("{mib:.0}") } else { String::new() });
            let note = if lap.finished { "" } else { " (first 15 s)" };
            println!(
                "| {}{note} | {rate:.0} | {ratio:.2} | {cpu:.2} | {peak} | {anonymous} |",
                entrant.name
            );
        }
        entrants.into_iter().map(|entrant| entrant.name).zip(laps).collect()
    }

    /// The median lap of each contender.
    pub fn in_turns<T>(&self, contenders: &[T], lap: impl Fn(&T) -> Lap) -> Vec<Lap> {
        let mut laps = vec![Vec::<Lap>::new(); contenders.len()];
        for _ in 0..self.runs {
            for (contender, laps) in contenders.iter().zip(&mut laps) {
                // One run to the time limit tells enough.
                if laps.iter().all(|lap| lap.finished) {
                    laps.push(lap(contender));
                }
            }
        }
        laps.into_iter().map(|laps| median(laps, |lap| lap.megabytes_per_second)).collect()
    }

    /// Times an entrant until all of its output is there.
    pub fn lap(&self, entrant: &Entrant<'_>, course: &Course<'_>) -> Lap {
        let folder = self.folder(&entrant.config);
        let upstream = entrant.upstream.as_ref().map(|it| (it, self.folder(&it.config)));
        warm_up(folder.path(), course.input_bytes);
        let mut begun = Instant::now();
        let mut processes = vec![Process::start(&entrant.command, folder.path())];
        if let Some((upstream, folder)) = &upstream {
            drop(connect(upstream.address));
            begun = Instant::now();
            let command = upstream.command.as_ref().unwrap_or(&entrant.command);
            processes.push(Process::start(command, folder.path()));
        }
        let begun = entrant.feed.as_ref().map_or(begun, |feed| feed(folder.path()));
        let mut progress = 0.0;
        let mut memory = MemoryUse::default();
        let finished = wait_until(TIME_LIMIT, || {
            progress = course.progress(folder.path());
            memory = processes.iter().filter_map(Process::memory).fold(memory, MemoryUse::max);
            progress >= 1.0
        });
        let seconds = begun.elapsed().as_secs_f64();
        let cpu: Duration = processes.into_iter().map(Process::end).sum();
        let is_right = course.is_right(folder.path()) && (finished || entrant.peer.is_some());
        let log = || fs::read_to_string(folder.path().join("log")).unwrap();
        assert!(is_right, "{} wrote the wrong output, and logged: {:.2000}", entrant.name, log());
        empty_files_in(&folder.keep());
        let megabytes = course.input_bytes as f64 * progress / 1e6;
        Lap {
            seconds,
            megabytes_per_second: megabytes / seconds,
            cpu_seconds_per_gigabyte: cpu.as_secs_f64() * 1000.0 / megabytes,
            peak_mib: memory.peak_mib,
            anonymous_mib: memory.anonymous_mib,
            finished,
        }
    }
}

/// Frees the space of files, and leaves their deletion for the end. For a minute after a deletion,
/// ext4 without a journal takes longer to create a file for each that is gone.
pub fn empty_files_in(folder: &Path) {
    let is_unshared =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.nlink() == 1);
    files_in(folder).into_iter().filter(is_unshared).for_each(|it| fs::write(it, "").unwrap());
}

/// Writes a file and deletes it. A virtual machine hands memory that has been free for a while back
/// to its host, and whoever uses it next runs at a third of the speed.
fn warm_up(folder: &Path, bytes: usize) {
    let (mut file, zeros) = (tempfile::tempfile_in(folder).unwrap(), vec![0; 1 << 20]);
    (0..=bytes >> 20).for_each(|_| file.write_all(&zeros).unwrap());
}

pub fn median<T>(mut items: Vec<T>, key: impl Fn(&T) -> f64) -> T {
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    items.swap_remove(items.len() / 2)
}
