//! Commands that resume, and the handle on a running one.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use flumix::channel::Memory;
use flumix::process::Signal;
use flumix::sink::Syncing;
use flumix::source::{CommandCursor, Exec};
use flumix::{Agent, Batch, BoxError, Change, Control, Event, Restart, RestartPolicy, Sink};
use futures::executor::block_on;
use parking_lot::Mutex;

use crate::support::until;
use crate::{Journal, counter, pipeline};

#[actix::test]
async fn a_handle_writes_signals_and_knows_the_pid() {
    let echo = "trap 'echo signalled; exec cat' USR1; echo $$; sleep 600 & wait";
    let exec = Exec::shell(echo).pipe_stdin(true);
    let command = exec.handle();
    assert_eq!(command.pid(), None);
    let (builder, sink) = pipeline(exec, Memory::new());
    let agent = builder.start().await.unwrap();

    let pid = command.started().await;
    sink.wait_for(1).await;
    command.signal(Signal::Usr1).unwrap();
    sink.wait_for(2).await;
    // More than the pipe holds, from a thread that has no runtime.
    let (long, writer) = ("x".repeat(300_000), command.clone());
    let line = format!("{long}\n");
    std::thread::spawn(move || block_on(writer.write(line))).join().unwrap().unwrap();
    sink.wait_for(3).await;
    assert!(sink.bodies() == [pid.to_string(), "signalled".into(), long]);

    agent.control("r", Control::Restart).await.unwrap();
    sink.wait_for(4).await;
    assert_eq!(command.pid().unwrap().to_string(), sink.bodies()[3]);
    agent.shutdown().await;
    assert_eq!(command.pid(), None);
    assert_eq!(command.signal(Signal::Kill).unwrap_err().kind(), ErrorKind::NotConnected);
    assert_eq!(command.write("late").await.unwrap_err().kind(), ErrorKind::NotConnected);
}

#[actix::test]
async fn a_write_fails_without_a_pipe_and_when_the_run_ends() {
    for pipe_stdin in [false, true] {
        let exec = Exec::new(["sleep", "600"]).pipe_stdin(pipe_stdin);
        let command = exec.handle();
        let agent = pipeline(exec, Memory::new()).0.start().await.unwrap();
        command.started().await;
        let (written, _) = tokio::join!(command.write(vec![0; 4 << 20]), agent.shutdown());
        assert_eq!(written.unwrap_err().to_string().contains("pipe_stdin"), !pipe_stdin);
    }
}

#[actix::test]
async fn a_restart_resumes_without_a_state_folder() {
    let exec = Exec::shell("echo $((FLUMIX_CURSOR + 1))").cursor(CommandCursor::lines());
    let (builder, sink) = pipeline(exec, Memory::new());
    let journal = Journal::default();
    let agent = builder.subscribe(journal.recipient()).start().await.unwrap();
    for run in 1..=3 {
        let is_drained = |(of, change): &_| *of == run && matches!(change, Change::Drained(_));
        until("the run is drained", || journal.of("r").iter().any(is_drained)).await;
        if run < 3 {
            agent.control("r", Control::Restart).await.unwrap();
        }
    }
    agent.shutdown().await;
    assert_eq!(sink.bodies(), ["1", "2", "3"]);
}

/// Its first sync fails, and loses what was written.
#[derive(Default)]
struct Forgetful {
    written: Vec<Event>,
    synced: Arc<Mutex<Vec<Event>>>,
    has_failed: bool,
}

impl Sink for Forgetful {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        self.written.extend(batch.to_events());
        Ok(())
    }

    fn sync(&mut self) -> Syncing {
        let written = std::mem::take(&mut self.written);
        if !written.is_empty() && !std::mem::replace(&mut self.has_failed, true) {
            return Box::pin(async { Err("the disk failed".into()) });
        }
        self.synced.lock().extend(written);
        Box::pin(async { Ok(None) })
    }
}

#[actix::test]
async fn a_failed_sync_has_the_command_print_its_lines_again() {
    let exec = Exec::shell("seq $((FLUMIX_CURSOR + 1)) 2; exec sleep 600")
        .cursor(CommandCursor::lines())
        .restart(RestartPolicy::new(Restart::Never).throttle(Duration::from_millis(1)));
    let sink = Forgetful::default();
    let synced = sink.synced.clone();
    let agent = Agent::builder().source("r", exec, "c").channel("c", Memory::new());
    let agent = agent.sink("k", sink, "c").start().await.unwrap();
    until("both lines are synced", || synced.lock().len() >= 2).await;
    assert_eq!(counter(&agent, "r", "runner.rewinds"), 1);
    agent.shutdown().await;
    assert_eq!(*synced.lock(), ["1", "2"].map(Event::new));
}
