//! The agent's end of the control socket.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::TaskTracker;

use super::{Reply, Request, socket, text};
use crate::agent::AgentStatus;
use crate::cli::reload::Reloader;
use crate::cli::terminal::printable;
use crate::dead_letter::DeadLetterFile;
use crate::lifecycle::ComponentKind;
use crate::metrics::EXEC_FAILURES;
use crate::{Agent, BoxError};

const SECOND: Duration = Duration::from_secs(1);
const MAX_REQUEST_BYTES: u64 = 4096;

pub(in crate::cli) struct Server {
    agent: Agent,
    reloader: Reloader,
    state_dir: PathBuf,
    /// The connections of `flumix drain` clients, which wait for the final report.
    drains: TaskTracker,
}

impl Server {
    /// Serves the socket for as long as the current actix system runs. If the socket cannot be opened,
    /// the agent runs without it.
    pub(in crate::cli) fn start(reloader: Reloader, state_dir: &Path) -> Rc<Self> {
        let agent = reloader.agent.clone();
        let server = Rc::new(Self {
            agent,
            reloader,
            state_dir: state_dir.to_owned(),
            drains: TaskTracker::new(),
        });
        match socket::listen(state_dir) {
            Ok(listener) => {
                actix_rt::spawn(server.clone().accept(listener));
            }
            Err(error) => tracing::warn!(
                "cannot open a socket in {state_dir:?}, so `flumix status`, `tap`, `reload` and \
                 `drain` will not work: {error}"
            ),
        }
        server
    }

    /// Resolves when a drain is done and the agent should stop. A drain begins on a client's request
    /// or, with `exit_when_done`, when the sources have ended.
    pub(in crate::cli) async fn drained(&self, exit_when_done: bool) {
        tokio::select! {
            () = self.agent.until_done(), if exit_when_done => self.reloader.draining.cancel(),
            () = self.reloader.draining.cancelled() => {
                tracing::info!("draining: the sources stop, and the agent exits once all is delivered");
            }
        }
        let _ = self.agent.drain().await;
    }

    /// Waits briefly for drain clients to be sent the final report, once the agent has stopped.
    pub(in crate::cli) async fn finish(&self) {
        self.drains.close();
        let _ = timeout(SECOND, self.drains.wait()).await;
    }

    async fn accept(self: Rc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    actix_rt::spawn(self.clone().serve_client(stream));
                }
                // `accept` most likely failed for lack of file descriptors, so wait for some to close.
                Err(_) => sleep(SECOND).await,
            }
        }
    }

    async fn serve_client(self: Rc<Self>, stream: UnixStream) -> Result<(), BoxError> {
        let (reader, writer) = stream.into_split();
        let mut reader = BufReader::new(reader.take(MAX_REQUEST_BYTES));
        let mut client = Client(writer);
        let mut line = String::new();
        reader.read_line(&mut line).await?;
        let request = serde_json::from_str(&line);
        let _draining = matches!(request, Ok(Request::Drain)).then(|| self.drains.token());
        let outcome = match request {
            Ok(Request::Status { watch, json }) => self.status(&mut client, watch, json).await,
            Ok(Request::Tap { component, rate, count }) => tokio::select! {
                outcome = self.tap(&mut client, &component, rate, count) => outcome,
                // While the tap has no events to write, only a read shows that the client has gone.
                _ = reader.read_u8() => Ok(()),
            },
            Ok(Request::Reload) => self.reload(&mut client).await,
            Ok(Request::Drain) => self.drain(&mut client).await,
            Err(_) => Err("the agent does not know this request; is it of another version?".into()),
        };
        client.send(Reply::End(outcome.map_err(|error| error.to_string()))).await
    }

    async fn status(&self, client: &mut Client, watch: bool, json: bool) -> Result<(), BoxError> {
        let mut before = None;
        loop {
            let status = self.agent.status();
            let reply = match (json, watch) {
                (true, _) => Reply::Print(serde_json::to_string(&status)?),
                (false, true) => Reply::Screen(text::table(&status, before.as_ref())),
                (false, false) => Reply::Print(text::table(&status, None)),
            };
            client.send(reply).await?;
            if !watch {
                return Ok(());
            }
            before = Some(status);
            sleep(SECOND).await;
        }
    }

    async fn tap(
        &self,
        client: &mut Client,
        component: &str,
        rate: u32,
        count: Option<u64>,
    ) -> Result<(), BoxError> {
        let (kind, name) = self.find(component)?;
        let open = || self.agent.tap(kind, &name).ok_or("the component has gone");
        let mut tap = open()?;
        client.send(Reply::Note(format!("tapping {kind} {}", name.escape_debug()))).await?;
        let mut second_ends = Instant::now();
        for shown in 0..count.unwrap_or(u64::MAX) {
            if shown % u64::from(rate.max(1)) == 0 {
                sleep_until(second_ends).await;
                second_ends = Instant::now() + SECOND;
            }
            let sample = loop {
                match tap.next().await {
                    Some(sample) => break sample,
                    // A reload may be replacing the component, so wait and tap its replacement.
                    None => sleep(SECOND).await,
                }
                tap = open()?;
            };
            client.send(Reply::Print(text::sample(&sample))).await?;
        }
        Ok(())
    }

    fn find(&self, wanted: &str) -> Result<(ComponentKind, String), BoxError> {
        let all = self.agent.status().components.into_iter().map(|it| (it.kind, it.name));
        let in_full = |(kind, name): &(ComponentKind, String)| format!("{kind}.{name}");
        let (mut found, others): (Vec<_>, Vec<_>) =
            all.partition(|it| it.1 == wanted || in_full(it) == wanted);
        let (problem, choices) = match found.len() {
            1 => return Ok(found.remove(0)),
            0 => ("there is no component", others),
            _ => ("several components are", found),
        };
        let choices = Vec::from_iter(choices.iter().map(in_full)).join(", ");
        Err(printable(format!("{problem} called `{wanted}`; name one of {choices}")).into())
    }

    async fn reload(&self, client: &mut Client) -> Result<(), BoxError> {
        client.send(Reply::Print(self.reloader.reload().await?)).await
    }

    async fn drain(&self, client: &mut Client) -> Result<(), BoxError> {
        let failures_before = command_failures(&self.agent.status());
        self.reloader.draining.cancel();
        let mut last_progress = String::new();
        let report = loop {
            if let Ok(report) = timeout(SECOND, self.agent.stopped()).await {
                break report;
            }
            let progress = text::progress(&self.agent.status());
            if progress != last_progress {
                last_progress.clone_from(&progress);
                client.send(Reply::Note(progress)).await?;
            }
        };
        if report.kept + report.undelivered > 0 || !report.leftovers.is_empty() {
            return Err(format!("the agent has exited, but not empty: {report}").into());
        }
        if report.dropped_at_stop > 0 {
            return Err(format!("the agent has exited, and lost events: {report}").into());
        }
        for file in DeadLetterFile::find(&self.state_dir)? {
            if let count @ 1.. = file.count()? {
                let path = file.path();
                return Err(format!(
                    "the agent has exited, but {count} dead letter(s) are left in {path:?}; \
                     `flumix dead-letters` lists them all"
                )
                .into());
            }
        }
        if command_failures(&report.status) > failures_before {
            return Err(
                "a sink's command failed after it had read events; see the agent's log".into()
            );
        }
        client.send(Reply::Print(format!("drained: {report}"))).await
    }
}

fn command_failures(status: &AgentStatus) -> u64 {
    let sinks = status.components.iter().filter(|it| it.kind == ComponentKind::Sink);
    sinks.map(|sink| sink.counter(EXEC_FAILURES)).sum()
}

struct Client(OwnedWriteHalf);

impl Client {
    async fn send(&mut self, reply: Reply) -> Result<(), BoxError> {
        let line = serde_json::to_string(&reply)? + "\n";
        Ok(self.0.write_all(line.as_bytes()).await?)
    }
}
