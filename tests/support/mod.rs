//! What the test programs share: a scratch folder with a config, the binary, and waiting.

#![allow(dead_code, reason = "each test program uses a part")]
#![allow(clippy::unwrap_used, unreachable_pub)]

pub mod golden;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Long enough for a busy machine. A test that reaches it has failed.
const PATIENCE: Duration = Duration::from_secs(60);

/// Blocks until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let begun = Instant::now();
    while !condition() {
        assert!(begun.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Like [`wait_until`], without blocking the arbiter.
pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let begun = tokio::time::Instant::now();
    while !condition() {
        assert!(begun.elapsed() < PATIENCE, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// The files below `folder`, with numbers in their names in numeric order.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort_by_cached_key(|path| {
        let name = path.to_string_lossy();
        let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        Vec::from_iter(
            runs.map(|run| (run.len() * usize::from(run[0].is_ascii_digit()), run.to_vec())),
        )
    });
    files
}

/// The content of all files below `folder`, in order.
pub fn read_all(folder: &Path) -> Vec<u8> {
    let mut all = Vec::new();
    for mut file in files_in(folder).iter().flat_map(File::open) {
        let _ = file.read_to_end(&mut all);
    }
    all
}

/// Whether a process exists and is no zombie.
pub fn is_alive(pid: u32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| !fields.starts_with('Z'))
}

/// Whether SIGSTOP has reached every thread of a process.
pub fn is_frozen(pid: u32) -> bool {
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().all(|thread| {
        let stat = fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
        stat.rsplit_once(") ").is_none_or(|(_, fields)| fields.starts_with(['T', 'Z', 'X']))
    })
}

/// Wires source `r` through the memory channel `c` to the sink `k`, which rolls files in `out`.
/// Later lines of a config can replace any of it.
pub const TO_FILES: &str = "
a.sources = r
a.channels = c
a.sinks = k
a.sources.r.channels = c
a.channels.c.type = memory
a.sinks.k.type = file_roll
a.sinks.k.channel = c
a.sinks.k.sink.directory = out
";

/// A scratch folder with `agent.conf`. The binary runs in it, so configs use relative paths.
pub struct Site(TempDir);

impl Site {
    pub fn new(config: &str) -> Self {
        let site = Self(TempDir::new().unwrap());
        site.write("agent.conf", config);
        site
    }

    /// A site whose source `r` has `settings`, one `key = value` a line, and writes to `out`.
    pub fn with_source(settings: &str) -> Self {
        Self::new(&format!("{TO_FILES}{}", prefixed("a.sources.r.", settings)))
    }

    /// Adds lines to the config.
    pub fn and(self, config: &str) -> Self {
        self.write("agent.conf", format!("{}\n{config}\n", self.read("agent.conf")));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// The file as text, or nothing if it is missing.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// All that is in `out`.
    pub fn output(&self) -> Vec<u8> {
        read_all(&self.path("out"))
    }

    pub fn lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.output()).lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn wait_for_lines(&self, count: usize) {
        let lines = || memchr::memchr_iter(b'\n', &self.output()).count();
        wait_until(&format!("there are {count} lines"), || lines() >= count);
    }

    /// The binary with `arguments`, set to run here and to keep its state here.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_flumix"));
        command.args(arguments.split_whitespace());
        command
    }

    /// Any program, set to run here.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env("XDG_STATE_HOME", self.path("state"));
        command.env("HOME", self.path("home")).stdin(Stdio::null());
        command
    }

    /// Starts a command, with its output going to files.
    pub fn spawn(&self, command: &mut Command) -> Running {
        let logs = TempDir::new().unwrap();
        let [stdout, stderr] =
            ["out", "err"].map(|name| File::create(logs.path().join(name)).unwrap());
        Running { child: command.stdout(stdout).stderr(stderr).spawn().unwrap(), logs }
    }

    /// Runs the binary to its end.
    pub fn run(&self, arguments: &str) -> Ended {
        self.spawn(&mut self.command(arguments)).wait()
    }

    pub fn start(&self) -> Running {
        self.spawn(&mut self.command("agent -f agent.conf"))
    }

    /// Runs the agent until its sources have ended.
    pub fn run_to_end(&self) -> Ended {
        self.run("agent -f agent.conf --exit-when-done")
    }

    /// Starts a drain, as soon as the agent answers.
    pub fn drain(&self) -> Running {
        wait_until("the agent answers", || self.run("status -f agent.conf").status.success());
        self.spawn(&mut self.command("drain -f agent.conf"))
    }

    /// Waits until the sinks of the running agent have committed `count` events.
    #[track_caller]
    pub fn wait_for_commits(&self, count: u64) {
        wait_until(&format!("{count} events are committed"), || {
            let status = self.run("status -f agent.conf --json").stdout;
            let status: serde_json::Value = serde_json::from_str(&status).unwrap_or_default();
            let components = status["components"].as_array().into_iter().flatten();
            let counters = components.map(|it| &it["counters"]["EventDrainSuccessCount"]);
            counters.filter_map(serde_json::Value::as_u64).sum::<u64>() >= count
        });
    }

    pub fn check(&self) -> Ended {
        self.run("check -f agent.conf")
    }
}

/// Puts `prefix` before each line that is not blank.
pub fn prefixed(prefix: &str, lines: &str) -> String {
    let lines = lines.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.map(|line| format!("{prefix}{line}\n")).collect()
}

/// A process, which is killed if the test ends first.
pub struct Running {
    child: Child,
    logs: TempDir,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its stderr so far.
    pub fn log(&self) -> String {
        self.stream("err")
    }

    /// Its stdout so far.
    pub fn printed(&self) -> String {
        self.stream("out")
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log has {text:?}"), || self.log().contains(text));
    }

    /// A number from `/proc/PID/status`, such as `Threads` or `VmHWM` (in KiB).
    pub fn proc_status(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGTERM, and waits.
    pub fn stop(self) -> Ended {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGKILL, and waits.
    pub fn kill(self) -> Ended {
        self.signal(Signal::KILL);
        self.wait()
    }

    pub fn wait(mut self) -> Ended {
        wait_until("the process exits", || self.child.try_wait().unwrap().is_some());
        Ended { status: self.child.wait().unwrap(), stdout: self.printed(), log: self.log() }
    }

    fn stream(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(name)).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("stderr of process {}:\n{:.20000}", self.id(), self.log());
        }
    }
}

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub stdout: String,
    /// Its stderr.
    pub log: String,
}

impl Ended {
    #[track_caller]
    pub fn with_status(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{:.20000}", self.log);
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.with_status(0)
    }

    #[track_caller]
    pub fn logged(self, text: &str) -> Self {
        assert!(self.log.contains(text), "{text:?} is not in:\n{:.20000}", self.log);
        self
    }

    #[track_caller]
    pub fn never_logged(self, text: &str) -> Self {
        assert!(!self.log.contains(text), "{text:?} is in:\n{:.20000}", self.log);
        self
    }
}
