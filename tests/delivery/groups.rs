use std::time::Duration;

use flumix::AgentBuilder;
use flumix::config::Build;
use flumix::sink::{Failover, LoadBalance, SinkProcessor};
use tokio::time::sleep;

use crate::probe::{Mood, Probe, send};
use crate::support::{Site, until};

fn pair(mood: Mood, processor: impl Build<SinkProcessor>) -> (AgentBuilder, Probe, Probe) {
    let (main, spare) = (Probe::new(mood), Probe::default());
    let agent = main.agent().sink("spare", spare.clone(), "c");
    (agent.sink_group("g", processor, ["k", "spare"]), main, spare)
}

#[actix::test]
async fn any_failure_hands_over_until_the_sink_works_again() {
    tokio::time::pause();
    for mood in [Mood::Fails, Mood::Hangs, Mood::FailsToSync] {
        let (agent, main, spare) = pair(mood, Failover::new());
        let agent = agent.start_here().await.unwrap();
        send(&agent, &["one"]).await;
        until("the spare delivers", || spare.count() == 1).await;
        main.state().mood = Mood::Works;
        main.state().events.clear();
        sleep(Duration::from_secs(3)).await;
        send(&agent, &["two"]).await;
        assert_eq!(agent.shutdown().await.delivered, 2);
        assert_eq!((main.count(), spare.count()), (1, 1));
    }
}

#[actix::test]
async fn penalties_double_up_to_their_limit() {
    async fn penalties(processor: impl Build<SinkProcessor>) -> Vec<u64> {
        let (agent, main, _) = pair(Mood::Fails, processor);
        let agent = agent.start_here().await.unwrap();
        while main.state().writes.len() < 6 {
            send(&agent, &["event"]).await;
            sleep(Duration::from_millis(100)).await;
        }
        assert!(agent.shutdown().await.is_lossless());
        main.state().writes[..6].windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect()
    }
    tokio::time::pause();
    assert_eq!(penalties(Failover::new()).await, [2, 4, 8, 16, 30]);
    let limit = Duration::from_secs(10);
    assert_eq!(penalties(LoadBalance::new().backoff(limit)).await, [2, 4, 8, 10, 10]);
    assert_eq!(penalties(LoadBalance::new()).await, [1; 5]);
}

#[actix::test]
async fn load_is_shared() {
    tokio::time::pause();
    for (processor, share) in
        [(LoadBalance::new(), 50..=50), (LoadBalance::new().random(), 15..=85)]
    {
        let (agent, first, _) = pair(Mood::Works, processor);
        let agent = agent.start_here().await.unwrap();
        for _ in 0..100 {
            send(&agent, &["event"]).await;
            sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(agent.shutdown().await.delivered, 100);
        assert!(share.contains(&first.count()), "{}", first.count());
    }
}

#[actix::test]
async fn a_sink_that_blocks_its_thread_is_passed_over() {
    let (agent, main, spare) =
        pair(Mood::Blocks, Failover::new().timeout(Duration::from_millis(200)));
    let agent = agent.start().await.unwrap();
    send(&agent, &["one"]).await;
    until("it blocks", || main.state().writes.len() + spare.count() == 1).await;
    send(&agent, &["two"]).await;
    until("the spare delivers", || spare.count() > 0).await;
    main.state().mood = Mood::Works;
    assert_eq!(agent.shutdown().await.delivered, 2);
}

#[test]
fn the_habits_of_real_configs_load() {
    let site = Site::with_source("type = exec\ncommand = echo hello").and(
        "a.sinks = k spare g
         a.sinks.spare.type = null
         a.sinks.spare.channel = c
         a.sinkgroups = g
         a.sinkgroups.g.sinks = k spare
         a.sinkgroups.g.processor.priority.k = 5
         a.sinkgroups.g.processor.priority.spare = 5",
    );
    let checked = site.check().succeeded().logged("is a sink group").logged("type is missing");
    assert!(checked.stdout.contains("spare (null) [g: failover, choice 2]"), "{}", checked.stdout);
    site.run_to_end().succeeded();
    assert_eq!(site.lines(), ["hello"]);
    site.and("a.sinkgroups.g.sinks = k spar").check().with_status(1).logged("did you mean `spare`");
}
