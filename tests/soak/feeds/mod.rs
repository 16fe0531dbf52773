//! What sends each stream. No feed ever blocks, so one thread serves all.

mod command;
mod files;
mod resuming;
mod sockets;

use fastrand::Rng;

pub use self::command::{Pipe, running_commands};
use self::files::Spool;
pub use self::files::{Log, Rotation};
use self::resuming::History;
use self::sockets::{Client, Datagrams};
use crate::audit::Ledger;
use crate::layout::{Source, Stream};

pub enum Feed {
    Log(Log),
    Spool(Spool),
    Pipe(Pipe),
    History(History),
    Client(Client),
    Datagrams(Datagrams),
    /// The source makes its own events.
    None,
}

impl Feed {
    pub fn new(ledger: &mut Ledger) -> Self {
        std::fs::create_dir_all(ledger.stream.input()).unwrap();
        match ledger.stream.source {
            Source::Taildir => Self::Log(Log::new(ledger)),
            Source::Spooldir => Self::Spool(Spool::default()),
            Source::Exec => Self::Pipe(Pipe::default()),
            Source::Resuming(_) => Self::History(History::new(ledger)),
            Source::Seq => Self::None,
            Source::NetcatUdp(port) | Source::SyslogUdp(port) => {
                Self::Datagrams(Datagrams::new(port))
            }
            Source::Netcat(port)
            | Source::SyslogTcp(port)
            | Source::Multiport(port)
            | Source::Http(port) => Self::Client(Client::new(port)),
        }
    }

    /// Sends `events` new events, if the source can take them, and goes on with earlier ones.
    pub fn tick(&mut self, events: usize, ledger: &mut Ledger, random: &mut Rng) {
        match self {
            Self::Log(log) => log.tick(events, ledger),
            Self::Spool(spool) => spool.tick(events, ledger),
            Self::Pipe(pipe) => pipe.tick(events, ledger),
            Self::History(history) => history.tick(events, ledger),
            Self::Client(client) => client.tick(events, ledger, random),
            Self::Datagrams(datagrams) => datagrams.tick(events, ledger),
            Self::None => {}
        }
    }

    /// Ends the part of a feed that [must pause](must_pause).
    pub fn hang_up(&mut self) {
        match self {
            Self::Pipe(pipe) => pipe.hang_up(),
            Self::Client(client) => client.hang_up(),
            Self::Datagrams(datagrams) => datagrams.hang_up(),
            Self::Log(_) | Self::Spool(_) | Self::History(_) | Self::None => {}
        }
    }
}

/// Whether a stream must pause while its source is away, since its feed cannot tell which events
/// the agent took.
pub fn must_pause(stream: &Stream) -> bool {
    !stream.source.is_replayable() && !stream.source.answers()
}

fn lines(events: usize, ledger: &mut Ledger) -> String {
    (0..events).map(|_| ledger.send() + "\n").collect()
}
