//! A sender and a collector, of which one is Flume, with several flows side by side.

use crate::support::{Running, Site, prefixed, wait_until};
use crate::{Program, SMALL_FILE_CHANNEL, append, assert_in_order, numbers_in, reserve_port};

/// One flow's way from the sender's sink to the collector's source.
pub(crate) struct Link {
    /// The name of the flow's components and folders, in both agents.
    pub(crate) name: &'static str,
    pub(crate) port: u16,
    sink: String,
    source: String,
}

impl Link {
    /// The sink and the source have the `shared` settings, and then their own.
    pub(crate) fn new(name: &'static str, shared: &str, sink: &str, source: &str) -> Self {
        let port = reserve_port();
        Self {
            name,
            port,
            sink: format!("hostname = localhost\nport = {port}\n{shared}\n{sink}"),
            source: format!("bind = 127.0.0.1\nport = {port}\n{shared}\n{source}"),
        }
    }
}

pub(crate) struct Tier {
    pub(crate) program: Program,
    pub(crate) site: Site,
    agent: Option<Running>,
}

impl Tier {
    /// `flow` gives the settings of a link's source, channel and sink.
    fn new(program: Program, links: &[Link], flow: impl Fn(&Link) -> [String; 3]) -> Self {
        let names = Vec::from_iter(links.iter().map(|link| link.name)).join(" ");
        let mut config = format!("a.sources = {names}\na.channels = {names}\na.sinks = {names}\n");
        for link @ Link { name, .. } in links {
            let [source, channel, sink] = flow(link);
            let folders = format!("dataDirs = data/{name}\ncheckpointDir = checkpoint/{name}");
            for (kind, settings) in [
                ("sources", format!("{source}\nchannels = {name}")),
                ("channels", format!("{SMALL_FILE_CHANNEL}\n{folders}\n{channel}")),
                ("sinks", format!("{sink}\nchannel = {name}")),
            ] {
                config += &prefixed(&format!("a.{kind}.{name}."), &settings);
            }
        }
        Self { program, site: Site::new(&config), agent: None }
    }

    pub(crate) fn start(&mut self) {
        self.agent = Some(self.program.start(&self.site));
    }

    pub(crate) fn agent(&self) -> &Running {
        self.agent.as_ref().unwrap()
    }

    pub(crate) fn stop(&mut self) {
        self.program.stop(self.agent.take().unwrap());
    }

    pub(crate) fn kill(&mut self) {
        self.agent.take().unwrap().kill();
    }
}

/// The sender tails one log for each link, and the collector writes each link's events to a folder.
/// All channels are file channels.
pub(crate) struct Tiers {
    pub(crate) sender: Tier,
    pub(crate) collector: Tier,
    pub(crate) links: Vec<Link>,
    logged: usize,
}

impl Tiers {
    /// The collector is the other program, and its channels have `collector_channel` as settings.
    pub(crate) fn new(sender: Program, links: Vec<Link>, collector_channel: &str) -> Self {
        let collector = if sender == Program::Flume { Program::Flumix } else { Program::Flume };
        let sender = Tier::new(sender, &links, |Link { name, sink, .. }| {
            let source = format!(
                "type = TAILDIR\nfilegroups = g\nfilegroups.g = logs/app.log
                 positionFile = positions/{name}.json\nbackoffSleepIncrement = 50\nmaxBackoffSleep = 50"
            );
            [source, String::new(), sink.clone()]
        });
        let collector = Tier::new(collector, &links, |Link { name, source, .. }| {
            let sink =
                format!("type = file_roll\nsink.directory = out/{name}\nsink.rollInterval = 0");
            [source.clone(), collector_channel.to_owned(), sink]
        });
        append(&sender.site, "logs/app.log", 0..0);
        // Until `open_output`, this file is in the way of the collector's sinks.
        collector.site.write("out", "");
        Self { sender, collector, links, logged: 0 }
    }

    pub(crate) fn open_output(&self) {
        std::fs::remove_file(self.collector.site.path("out")).unwrap();
        for link in &self.links {
            std::fs::create_dir_all(self.collector.site.path("out").join(link.name)).unwrap();
        }
    }

    /// Starts both agents, with nothing in their way.
    pub(crate) fn start(&mut self) {
        self.open_output();
        self.collector.start();
        for link in &self.links {
            self.collector.program.wait_for_source(self.collector.agent(), link.name);
        }
        self.sender.start();
    }

    /// Adds events to the sender's log.
    pub(crate) fn log(&mut self, events: usize) {
        append(&self.sender.site, "logs/app.log", self.logged..self.logged + events);
        self.logged += events;
    }

    fn delivered(&self, link: &Link) -> Vec<usize> {
        numbers_in(&self.collector.site, &format!("out/{}", link.name))
    }

    /// Adds events to the sender's log, and returns when the first of them have come through.
    pub(crate) fn begin_burst(&mut self, events: usize) {
        let size = || crate::support::read_all(&self.collector.site.path("out")).len();
        let before = size();
        append(&self.sender.site, "logs/app.log", self.logged..self.logged + events);
        wait_until("events flow", || size() > before);
        self.logged += events;
    }

    pub(crate) fn wait_for_all(&self) {
        let last = format!("event {};\n", self.logged - 1);
        for Link { name, .. } in &self.links {
            let folder = self.collector.site.path("out").join(name);
            wait_until(&format!("{name} has delivered {last:?}"), || {
                std::thread::sleep(std::time::Duration::from_millis(50));
                memchr::memmem::rfind(&crate::support::read_all(&folder), last.as_bytes()).is_some()
            });
        }
    }

    /// Waits for all events, and asserts that they are in order apart from `max_repeats` in a flow.
    /// Gives the number of repeats in the flow that has the most.
    #[track_caller]
    pub(crate) fn assert_delivered(&mut self, max_repeats: usize) -> usize {
        // Any repeats come before this event.
        self.log(1);
        self.wait_for_all();
        let mut most = 0;
        for link in &self.links {
            let found = self.delivered(link);
            assert_in_order(link.name, &found, self.logged, max_repeats);
            most = most.max(found.len() - self.logged);
        }
        most
    }
}
