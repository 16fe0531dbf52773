use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::*;
use crate::lifecycle::Exit;

const TEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than `TEST_TIMEOUT`, so that a test fails if it has to wait for KILL.
const LONG_GRACE: Duration = Duration::from_secs(600);

fn command(argv: &[&str]) -> Command {
    let argv = argv.iter().map(ToString::to_string).collect();
    Command { argv, env: [].into(), inherit_env: true, dir: None, pty: false, pipe_stdin: false }
}

fn sh(script: &str) -> Command {
    command(&["sh", "-c", script])
}

fn start(command: &Command) -> Spawned {
    command.spawn(&Watcher::default()).unwrap()
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(TEST_TIMEOUT, future).await.unwrap()
}

async fn read_all(output: &mut Output) -> String {
    let mut text = Vec::new();
    while soon(output.read(&mut text)).await.unwrap() > 0 {}
    String::from_utf8(text).unwrap()
}

async fn read_lines(output: &mut Output, count: usize) -> Vec<String> {
    let mut text = Vec::new();
    while memchr::memchr_iter(b'\n', &text).count() < count {
        assert_ne!(soon(output.read(&mut text)).await.unwrap(), 0);
    }
    String::from_utf8(text).unwrap().lines().map(Into::into).collect()
}

#[tokio::test]
async fn connects_the_streams_and_reports_the_exit() {
    let mut run = start(&Command { pipe_stdin: true, ..sh("cat; echo oops >&2; exit 3") });
    run.stdin.take().unwrap().write_all(b"in\r\n").await.unwrap();
    assert_eq!(read_all(&mut run.stdout).await, "in\r\n");
    assert_eq!(read_all(&mut run.stderr).await, "oops\n");
    let exit = soon(run.child.wait()).await;
    assert_eq!((exit, exit.status(), &*exit.to_string()), (Exit::from_code(3), 3, "status 3"));
    assert_eq!(soon(run.child.terminate(Signal::Term, LONG_GRACE)).await, exit);
    assert_eq!(run.child.wait().await, exit);
}

#[tokio::test]
async fn sets_the_environment_and_keeps_it_out_of_debug() {
    let env = [("TOKEN".into(), "secret".into())].into();
    let alone = Command { env, inherit_env: false, ..command(&["env", "-u", "secret"]) };
    assert_eq!(read_all(&mut start(&alone).stdout).await, "TOKEN=secret\n");
    assert!(!format!("{alone:?}").contains("secret"));
    let added = read_all(&mut start(&Command { inherit_env: true, ..alone }).stdout).await;
    assert!(added.contains("TOKEN=secret\n") && added.contains("PATH="));
}

#[tokio::test]
async fn names_the_cause_when_a_command_cannot_start() {
    let dir = tempfile::tempdir().unwrap();
    // Written by another process, as a descriptor of ours could make the files busy.
    let setup = r"printf '#!/bin/sh\r\n' >crlf; echo 'echo $1' >bare; : >plain";
    let inside = |command| Command { dir: Some(dir.path().into()), ..command };
    assert!(start(&inside(sh(setup))).child.wait().await.success());
    for name in ["crlf", "bare"] {
        fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    for (command, cause) in [
        (command(&["flumix-missing", "secret"]), "`flumix-missing`: no such program in PATH"),
        (inside(command(&["./missing"])), "no such program"),
        (inside(command(&["./plain"])), "not executable"),
        (inside(command(&["./crlf"])), "interpreter is missing"),
        (Command { dir: Some(dir.path().join("gone")), ..sh("secret") }, "working folder"),
        (sh("secret\0"), "NUL"),
        (command(&[]), "empty"),
    ] {
        let error = command.spawn(&Watcher::default()).err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
    assert_eq!(read_all(&mut start(&inside(command(&["./bare", "hi"]))).stdout).await, "hi\n");
}

#[tokio::test]
async fn a_pty_is_a_terminal_that_passes_bytes_unchanged() {
    let mut run = start(&Command { pty: true, ..sh(r"test -t 1 && printf 'a\tb\nc'") });
    assert_eq!(read_all(&mut run.stdout).await, "a\tb\nc");
}

#[tokio::test]
async fn closing_keeps_what_is_buffered_though_a_writer_remains() {
    for (pty, then) in [(false, "sleep 60"), (true, "sleep 60"), (false, "yes"), (true, "yes")] {
        let mut run = start(&Command { pty, ..sh(&format!("printf %6000s; echo >&2; {then}")) });
        read_lines(&mut run.stderr, 1).await;
        run.stdout.close_after_buffered();
        assert!(read_all(&mut run.stdout).await.starts_with(&" ".repeat(6000)));
        assert_eq!(read_all(&mut run.stdout).await, "");
    }
}

#[tokio::test]
async fn a_stopped_command_still_says_its_last_words() {
    let mut run = start(&sh("trap 'printf bye; exit' USR1; echo; while :; do sleep 0.05; done"));
    read_lines(&mut run.stdout, 1).await;
    let pid = rustix::process::Pid::from_raw(run.child.id() as i32).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::STOP).unwrap();
    soon(run.child.terminate(Signal::Usr1, LONG_GRACE)).await;
    assert_eq!(read_all(&mut run.stdout).await, "bye");
}

#[tokio::test]
async fn signals_reach_the_whole_group() {
    let mut run = start(&sh("sleep 60 & echo; wait"));
    read_lines(&mut run.stdout, 1).await;
    soon(run.child.terminate(Signal::Hup, LONG_GRACE)).await;
    assert_eq!(read_all(&mut run.stdout).await, "");
    assert_eq!(run.child.wait().await.signal(), Some(libc::SIGHUP));
}

#[cfg(target_os = "linux")]
mod linux {
    use super::*;

    /// Prints the ids of descendants in the group, in another group, and in other sessions.
    const SCATTER: &str = "job='echo $$; exec sleep 60'
        sh -c \"$job\" & timeout 60 sh -c \"$job\" &
        (setsid sh -c \"$job\" &); (env -i setsid sh -c \"$job\" &)";

    fn is_running(pid: &String) -> bool {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    }

    fn exists(pid: impl ToString) -> bool {
        Path::new("/proc").join(pid.to_string()).exists()
    }

    #[tokio::test]
    async fn starts_with_no_signal_ignored_or_blocked() {
        let mut run = start(&command(&["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]));
        for line in read_lines(&mut run.stdout, 2).await {
            // The C library keeps signals 32 and 33 to itself.
            let set = u64::from_str_radix(&line["SigBlk:\t".len()..], 16).unwrap();
            assert_eq!(set & !(0b11 << 31), 0, "{line}");
        }
    }

    #[tokio::test]
    async fn clears_the_leftovers_of_one_command_only() {
        let watcher = Watcher::default();
        let [mut run, mut other] = [(); 2].map(|()| sh(SCATTER).spawn(&watcher).unwrap());
        let ours = read_lines(&mut run.stdout, 4).await;
        let theirs = read_lines(&mut other.stdout, 4).await;
        assert!(run.child.wait().await.success());
        assert!(soon(run.child.terminate(Signal::Term, LONG_GRACE)).await.success());
        assert!(!ours.iter().any(is_running) && !exists(run.child.id()));
        assert!(theirs.iter().all(is_running));
    }

    #[tokio::test]
    async fn kills_what_ignores_the_signal() {
        let mut run = start(&sh(&format!("trap '' TERM; {SCATTER}; sleep 60")));
        let pids = read_lines(&mut run.stdout, 4).await;
        let exit = soon(run.child.terminate(Signal::Term, Duration::from_millis(50))).await;
        assert_eq!((exit.status(), &*exit.to_string()), (137, "signal 9 (KILL)"));
        assert!(!pids.iter().any(is_running));
    }

    #[test]
    fn dropping_the_runtime_kills_and_reaps() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (id, pids) = runtime.block_on(async {
            let mut run = start(&sh(&format!("{SCATTER}; sleep 60")));
            let seen = (run.child.id(), read_lines(&mut run.stdout, 4).await);
            tokio::spawn(async move { run.child.wait().await });
            seen
        });
        drop(runtime);
        assert!(!exists(id) && !pids.iter().any(is_running));
    }

    /// The watcher's shell, which has the start of the command's mark among its arguments.
    fn shell_of(child: &Child) -> Option<rustix::process::Pid> {
        let mark = platform::mark_of(rustix::process::Pid::from_raw(child.id() as i32)?)?;
        let ending = format!("flumix-watcher\0{}\0", mark / 1_000_000);
        tree::processes().unwrap().find(|pid| {
            fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.ends_with(&ending))
        })
    }

    #[tokio::test]
    async fn the_shell_is_replaced_if_it_dies_and_ends_with_the_watcher() {
        let run = start(&sh("sleep 60"));
        let shell_other_than = async |old| loop {
            match shell_of(&run.child) {
                Some(shell) if Some(shell) != old => return shell,
                _ => sleep(Duration::from_millis(20)).await,
            }
        };
        let first = soon(shell_other_than(None)).await;
        rustix::process::kill_process(first, rustix::process::Signal::KILL).unwrap();
        let second = soon(shell_other_than(Some(first))).await;
        drop(run);
        assert!(!exists(first) && !exists(second));
    }
}
