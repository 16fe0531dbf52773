//! Components are tested alone, with what the test kit makes.

use flumix::event::Mark;
use flumix::lifecycle::{ComponentKind, Exit};
use flumix::metrics::{ACCEPTED, SET_ASIDE};
use flumix::sink::SinkContext;
use flumix::source::{PollContext, Status};
use flumix::testkit::{SinkRig, SourceRig, lifecycle_event};
use flumix::{Batch, BoxError, Change, Event, PollableSource, Sink};

use crate::Journal;

struct Pages(u64);

impl PollableSource for Pages {
    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        if context.is_stopping() {
            return Ok(Status::Done);
        }
        self.0 += 1;
        let page = Event::new(format!("page {}", self.0));
        context.put_marked(page.into(), Mark::new("api", self.0)).await?;
        Ok(Status::Ready)
    }
}

#[actix::test]
async fn a_source_is_polled_by_hand() -> Result<(), BoxError> {
    let (mut source, mut rig) = (Pages(0), SourceRig::new()?);
    for _ in 0..2 {
        assert_eq!(source.process(rig.poll_context()).await?, Status::Ready);
    }
    rig.context().sender().do_send(Event::new("unawaited"));
    assert_eq!(rig.events().await, ["page 1", "page 2", "unawaited"].map(Event::new));
    assert_eq!(rig.safe_marks().await, [Mark::new("api", 2)]);
    assert_eq!(rig.context().monitor().status().counter(ACCEPTED), 3);
    rig.stop();
    assert_eq!(source.process(rig.poll_context()).await?, Status::Done);
    Ok(())
}

struct Refuser(Option<SinkContext>);

impl Sink for Refuser {
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        self.0 = Some(context.clone());
        Ok(())
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        self.0.as_ref().ok_or("not open")?.set_aside(batch.clone(), "unwanted").await
    }
}

#[actix::test]
async fn a_sink_is_written_to_by_hand() -> Result<(), BoxError> {
    let (mut sink, rig) = (Refuser(None), SinkRig::new()?);
    sink.open(rig.context()).await?;
    sink.write(&Event::new("spam").into()).await?;
    let [letter] = &rig.dead_letters().await[..] else { panic!("not one dead letter") };
    assert_eq!(letter.body(), b"spam");
    assert_eq!(letter.header("flumix.deadLetter.reason"), Some("unwanted"));
    assert_eq!(rig.context().monitor().status().counter(SET_ASIDE), 1);
    Ok(())
}

#[actix::test]
async fn a_subscriber_is_sent_a_made_up_exit() -> Result<(), BoxError> {
    let (journal, killed) = (Journal::default(), Change::Exited(Exit::from_signal(9)));
    journal
        .recipient()
        .send(lifecycle_event(ComponentKind::Source, "job", 3, killed.clone()))
        .await?;
    assert_eq!(journal.of("job"), [(3, killed)]);
    Ok(())
}
