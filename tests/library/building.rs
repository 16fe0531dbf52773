//! Agents from the typed builder and from configs, with types of the user's own.

use flumix::channel::Memory;
use flumix::config::{Build, Validator};
use flumix::source::{Exec, Input};
use flumix::testkit::CollectingSink;
use flumix::{Agent, AgentError, Batch, Config, Event, Interceptor, Route, Types};
use serde::Deserialize;

#[test]
fn the_handles_are_shareable() {
    fn shareable<T: Clone + Send + Sync + 'static>() -> &'static str {
        std::any::type_name::<T>()
    }
    assert_ne!(shareable::<Agent>(), shareable::<flumix::EventSender>());
}

#[actix::test]
async fn wiring_mistakes_come_back_together_before_anything_starts() {
    let folder = tempfile::tempdir().unwrap();
    let builder = (Agent::builder().state_dir(folder.path().join("state")))
        .source("r", Exec::new(["touch", "ran"]).working_directory(folder.path()), "queue")
        .source("empty", Exec::new([""; 0]), "quuee")
        .channel("queue", Memory::new())
        .channel("queue", Memory::new());
    let Err(AgentError::Config(error)) = builder.start().await else { panic!("it started") };
    let problems: Vec<_> = error.diagnostics().iter().map(|problem| problem.summary()).collect();
    for expected in ["already a channel", "sources.empty.command", "did you mean `queue`?"] {
        assert!(problems.iter().any(|problem| problem.contains(expected)), "{problems:?}");
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tag {
    header_name: String,
    #[serde(default)]
    level: u8,
}

impl Build<Box<dyn Interceptor>> for Tag {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        if self.level > 9 {
            validator.error("level", "one digit only");
        }
        Box::new(move |batch: &mut Batch| {
            batch.set_header(&self.header_name, &self.level.to_string())
        })
    }
}

#[derive(Deserialize)]
struct AppConfig {
    ingest: Config,
}

fn with_tag(settings: serde_json::Value) -> flumix::AgentBuilder {
    let app = serde_json::json!({ "ingest": {
        "sources": { "web": { "type": "input", "channels": ["c"], "interceptors": { "t": settings } } },
        "channels": { "c": { "type": "memory", "capacity": 10 } },
    }});
    let config = serde_json::from_value::<AppConfig>(app).unwrap().ingest;
    Agent::builder().config(config).types(Types::default().interceptor::<Tag>("tag"))
}

#[actix::test]
async fn a_serde_value_names_a_custom_type_and_mixes_with_code() {
    let sink = CollectingSink::new();
    let builder = with_tag(serde_json::json!({ "type": "TAG", "headerName": "level", "level": 3 }));
    let agent = builder.sink("k", sink.clone(), "c").start().await.unwrap();
    agent.sender("web").unwrap().send_safe(Event::new("hi")).await.unwrap();
    assert_eq!(sink.events(), [Event::new("hi").with_header("level", "3")]);
    assert!(matches!(agent.sender("wbe"), Err(AgentError::UnknownSource(_))));
}

#[test]
fn a_custom_type_gets_the_same_diagnostics() {
    let problems = |settings| with_tag(settings).check().unwrap_err().to_string();
    assert!(problems(serde_json::json!({ "type": "tga" })).contains("did you mean `tag`?"));
    assert!(
        problems(serde_json::json!({ "type": "tag", "headername": "x" }))
            .contains("did you mean `interceptors.t.headerName`?")
    );
    assert!(
        problems(serde_json::json!({ "type": "tag", "headerName": "x", "level": 10 }))
            .contains("one digit")
    );
}

#[actix::test]
async fn interceptors_run_in_order_and_what_they_drop_is_counted() {
    let route = Route::to(["c"])
        .intercept(|batch: &mut Batch| batch.set_header("seen", "yes"))
        .intercept(|batch: &mut Batch| {
            batch.retain(|event| event.header("seen").is_some() && event.body() != b"no")
        });
    let (builder, sink) = crate::pipeline(Input::new(), Memory::new());
    let agent = builder.source("filtered", Input::new(), route).start().await.unwrap();
    let sender = agent.sender("filtered").unwrap();
    sender.send_safe(Event::new("no")).await.unwrap();
    sender.send_safe(vec![Event::new("no"), Event::new("yes")]).await.unwrap();
    assert_eq!(sink.bodies(), ["yes"]);
    assert_eq!(crate::counter(&agent, "filtered", "events.filtered"), 2);
}
