//! Selectors that an application writes.

use std::path::Path;

use flumix::channel::{File, Memory};
use flumix::event::{EventRef, Mark};
use flumix::interceptor::Step;
use flumix::processor::{Choice, Selector};
use flumix::source::{Input, PollContext, Status};
use flumix::testkit::CollectingSink;
use flumix::{Agent, AgentBuilder, BoxError, Config, Event, PollableSource, Route, Types};

use crate::faults::numbers;
use crate::support::read_all;

/// Adds a collecting sink to each of the channels `a` and `b`.
fn with_sinks(builder: AgentBuilder) -> (AgentBuilder, [CollectingSink; 2]) {
    let [a, b] = [CollectingSink::new(), CollectingSink::new()];
    (builder.sink("ka", a.clone(), "a").sink("kb", b.clone(), "b"), [a, b])
}

#[actix::test]
async fn a_closure_chooses_and_its_mistakes_cost_only_their_events() {
    let route = Route::select(["a", "b"], |event: EventRef, to: &mut Choice| match event.body() {
        b"both" => ["a", "b", "a"].into_iter().for_each(|channel| to.add(channel)),
        b"optional" => to.add_optional("b"),
        b"noise" => to.discard(),
        b"forgotten" => {}
        b"panic" => {
            to.add("a");
            panic!("oops")
        }
        name => to.add(str::from_utf8(name).unwrap()),
    });
    let state = tempfile::tempdir().unwrap();
    let builder = Agent::builder().source("r", Input::new(), route).state_dir(state.path());
    let (builder, [a, b]) =
        with_sinks(builder.channel("a", Memory::new()).channel("b", Memory::new()));
    let agent = builder.start().await.unwrap();
    let bodies = ["a", "panic", "both", "noise", "typo", "b", "forgotten", "optional"];
    agent.sender("r").unwrap().send_batch(bodies.map(Event::new).to_vec()).await.unwrap();
    let report = agent.shutdown().await;
    assert_eq!(a.bodies(), ["a", "both"]);
    assert_eq!(b.bodies(), ["both", "b", "optional"]);
    assert_eq!((report.set_aside, report.status.total(flumix::metrics::FILTERED)), (3, 1));
    let letters = String::from_utf8(read_all(state.path())).unwrap();
    for reason in ["panicked: oops", "no channel of this source", "chose no channel"] {
        assert!(letters.contains(reason), "{letters}");
    }
}

/// Sends every event to one channel, and may promise to keep to that.
#[derive(serde::Deserialize)]
struct Always {
    channel: String,
    #[serde(default)]
    promises: bool,
}

impl Selector for Always {
    fn select(&mut self, _: EventRef, to: &mut Choice) -> Result<(), BoxError> {
        to.add(&self.channel);
        Ok(())
    }

    fn partitioning(&self) -> Option<String> {
        self.promises.then(|| self.channel.clone())
    }
}

#[actix::test]
async fn a_config_names_a_type_and_a_closure() {
    let types = Types::default()
        .selector::<Always>("always")
        .selector_fn("first", |_: EventRef, to: &mut Choice| to.add(&to.channels()[0]));
    let config = "x.sources = r s\nx.channels = a b
        x.channels.a.type = memory\nx.channels.b.type = memory
        x.sources.r.type = input\nx.sources.r.channels = a b\nx.sources.r.selector.type = first
        x.sources.s.type = input\nx.sources.s.channels = a b\nx.sources.s.selector.type = always
        x.sources.s.selector.channel = b";
    let config = Config::from_properties(config).unwrap();
    let (builder, [a, b]) = with_sinks(Agent::builder().types(types).config(config));
    let agent = builder.start().await.unwrap();
    for source in ["r", "s"] {
        agent.sender(source).unwrap().send(Event::new(source)).await.unwrap();
    }
    agent.shutdown().await;
    assert_eq!([a.bodies(), b.bodies()], [["r"], ["s"]]);
}

/// Puts the same marked batch at every start, as a source does that crashed before it saved.
struct Replayer;

impl PollableSource for Replayer {
    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        context.put_marked(numbers(10), Mark::new("stream", 10)).await?;
        Ok(Status::Done)
    }
}

/// How many events each of two file channels delivers in one life of an agent.
async fn delivered(folder: &Path, route: Route) -> [usize; 2] {
    let builder = Agent::builder().source("r", Replayer, route);
    let builder = builder.channel("a", File::new(folder.join("a")));
    let (builder, sinks) = with_sinks(builder.channel("b", File::new(folder.join("b"))));
    let agent = builder.start().await.unwrap();
    agent.until_done().await;
    agent.shutdown().await;
    sinks.map(|sink| sink.events().len())
}

#[actix::test]
async fn marks_skip_events_only_under_a_rule_that_is_promised_and_unchanged() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let to = |channel: &str, promises| {
        Route::select(["a", "b"], Always { channel: channel.to_owned(), promises })
    };
    assert_eq!(delivered(folder, to("a", true)).await, [10, 0]);
    assert_eq!(delivered(folder, to("a", true)).await, [0, 0]);
    assert_eq!(delivered(folder, to("b", true)).await, [0, 10]);
    assert_eq!(delivered(folder, to("a", false)).await, [10, 0]);
    assert_eq!(delivered(folder, to("b", false)).await, [0, 10]);
    for _ in 0..2 {
        let after_step = to("a", true).intercept(Step::batch(async |batch| Ok(batch)));
        assert_eq!(delivered(folder, after_step).await, [10, 0]);
    }
}

#[actix::test]
async fn a_step_before_replicated_channels_keeps_exactly_once() {
    let folder = tempfile::tempdir().unwrap();
    let route = || Route::to(["a", "b"]).intercept(Step::batch(async |batch| Ok(batch)));
    assert_eq!(delivered(folder.path(), route()).await, [10, 10]);
    assert_eq!(delivered(folder.path(), route()).await, [0, 0]);
}
