//! A process under measurement, and the ways to wait for it.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::files_in;

/// The build of flumix that is measured.
fn binary() -> PathBuf {
    std::env::var_os("FLUMIX_BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_flumix").into()).into()
}

pub fn is_installed(program: &str) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders).chain(["/usr/sbin".into()]).any(|at| at.join(program).exists())
}

/// Waits until `condition` holds, and says whether it did within `limit`.
pub fn wait_until(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let begun = Instant::now();
    while !condition() {
        if begun.elapsed() > limit {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

/// The size of the files below `folder`.
pub fn bytes_in(folder: &Path) -> u64 {
    files_in(folder).iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}

/// A loopback address on which nothing listens.
pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Connects as soon as something listens.
pub fn connect(address: SocketAddr) -> TcpStream {
    let mut stream = None;
    wait_until(Duration::from_secs(10), || {
        stream = TcpStream::connect(address).ok();
        stream.is_some()
    });
    stream.expect("nothing listens")
}

#[derive(Clone, Copy, Default)]
pub struct MemoryUse {
    /// `VmHWM`: the most that has been resident so far.
    pub peak_mib: f64,
    /// `RssAnon`: the resident memory that no file backs. Linux keeps no peak of it.
    pub anonymous_mib: f64,
}

impl MemoryUse {
    pub fn max(self, other: Self) -> Self {
        Self {
            peak_mib: self.peak_mib.max(other.peak_mib),
            anonymous_mib: self.anonymous_mib.max(other.anonymous_mib),
        }
    }
}

pub struct Process(Child);

impl Process {
    /// Runs a shell command in `folder`, with its stderr in the file `log` there. `$FLUMIX` is the
    /// binary. A command that begins with `exec` is the process that is measured.
    pub fn start(command: &str, folder: &Path) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("PATH=$PATH:/usr/sbin; {command}")]).current_dir(folder);
        shell.env("FLUMIX", binary());
        shell.env("HOST", std::env::current_exe().unwrap()).env("LC_ALL", "C");
        let log = File::create(folder.join("log")).unwrap();
        Self(shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap())
    }

    /// A number from `/proc/PID/status`. Sizes, such as `VmHWM`, are in KiB.
    pub fn status(&self, field: &str) -> Option<f64> {
        status_field(&self.read_status()?, field)
    }

    pub fn memory(&self) -> Option<MemoryUse> {
        let status = self.read_status()?;
        let mib = |field| status_field(&status, field).map(|kib| kib / 1024.0);
        Some(MemoryUse { peak_mib: mib("VmHWM")?, anonymous_mib: mib("RssAnon")? })
    }

    fn read_status(&self) -> Option<String> {
        fs::read_to_string(format!("/proc/{}/status", self.0.id())).ok()
    }

    pub fn peak_mib(&self) -> Option<f64> {
        self.memory().map(|memory| memory.peak_mib)
    }

    /// How much of one core it uses in the coming `period`.
    pub fn share_of_a_core(&self, period: Duration) -> f64 {
        let before = self.cpu();
        std::thread::sleep(period);
        self.cpu().saturating_sub(before).div_duration_f64(period)
    }

    /// The time that its living threads have run.
    fn cpu(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap().flatten();
        let nanos = threads.filter_map(|thread| {
            let stat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            stat.split(' ').next()?.parse::<u64>().ok()
        });
        Duration::from_nanos(nanos.sum())
    }

    /// Kills it, which spares the benchmark a last sync that the plain tools do not make either.
    /// Gives the CPU time that it and its children used.
    pub fn end(mut self) -> Duration {
        let before = children_cpu();
        // A shell is about to end by itself, and must first collect its children's times.
        wait_until(Duration::from_millis(10), || self.has_ended());
        drop(self);
        children_cpu() - before
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn status_field(status: &str, field: &str) -> Option<f64> {
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse().ok()
}

/// The CPU time of the children that this process has waited for.
fn children_cpu() -> Duration {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    let ticks: u64 = fields.skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum();
    Duration::from_millis(ticks * 10)
}
