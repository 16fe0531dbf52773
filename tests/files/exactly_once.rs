//! The sources against durable channels that crash at different points, with no position file.

use std::collections::BTreeMap;
use std::sync::Arc;

use flumix::channel::{
    Capacity, Channel, CheckpointStore, Commit, Put, Take, TakeId, Usage, committed,
};
use flumix::event::{Cursor, Mark};
use flumix::{Agent, BoxError, Event};
use parking_lot::Mutex;

use crate::support::{Site, until};
use crate::{SPOOLDIR, TAILDIR, append, gzip, rename, run_until, source_config};

/// Every put that a channel has stored. It outlives the agent.
type Disk = Arc<Mutex<Vec<(Vec<Event>, Mark)>>>;

/// With `syncs` off it never calls events safe, so that the source completes nothing.
struct Durable(Disk, Capacity, bool);

impl Channel for Durable {
    fn capacity(&self) -> &Capacity {
        &self.1
    }

    fn put(&self, put: Put) -> Commit {
        self.0.lock().push((put.batch.to_events(), put.mark.unwrap()));
        if self.2 {
            put.token.release()
        } else {
            std::mem::forget(put.token)
        }
        committed()
    }

    fn take(&self, _: usize) -> Result<Option<Take>, BoxError> {
        Ok(None)
    }

    fn commit(&self, _: &str, _: Vec<TakeId>, _: Option<Cursor>) -> Commit {
        committed()
    }

    fn roll_back(&self, _: Vec<TakeId>) {}

    fn backlog(&self) -> u64 {
        0
    }

    fn checkpoints(&self) -> Option<&dyn CheckpointStore> {
        Some(self)
    }

    fn is_shared(&self) -> bool {
        true
    }
}

impl CheckpointStore for Durable {
    fn marks(&self, _: &str) -> Vec<Mark> {
        let puts = self.0.lock();
        let latest = BTreeMap::from_iter(puts.iter().map(|(_, it)| (&it.stream, it.clone())));
        latest.into_values().collect()
    }

    fn offset(&self, source: &str, stream: &str) -> Option<u64> {
        self.marks(source).iter().find(|mark| *mark.stream == *stream).map(|mark| mark.offset)
    }

    fn forget(&self, _: &str, _: &str) {}

    fn cursor(&self, _: &str) -> Option<Cursor> {
        None
    }
}

fn events(disk: &Disk) -> Vec<Event> {
    disk.lock().iter().flat_map(|(events, _)| events.clone()).collect()
}

/// Runs until the first two channels have `count` events, and then loses the saved positions.
async fn run(site: &Site, settings: &str, disks: &[Disk], syncs: bool, count: usize) {
    let names = Vec::from_iter((0..disks.len()).map(|index| format!("c{index}")));
    let config = source_config(site, &format!("{settings}\nchannels = {}", names.join(" ")));
    let mut builder = Agent::builder().config(config);
    for (name, disk) in names.iter().zip(disks) {
        let capacity = Capacity::new(Usage { events: u64::MAX, bytes: u64::MAX });
        builder = builder.channel(name, Durable(disk.clone(), capacity, syncs));
    }
    let agent = builder.start().await.unwrap();
    until("all is stored", || disks[..2].iter().all(|disk| events(disk).len() >= count)).await;
    agent.shutdown().await;
    std::fs::remove_dir_all(site.path("saved")).unwrap();
}

/// Reads seven events, of which all but the last end at `ends`, and then again with each channel cut
/// back to some of them. Gives the events.
async fn resume_everywhere(
    settings: &str,
    name: &str,
    content: impl AsRef<[u8]>,
    ends: [u64; 6],
) -> Vec<Event> {
    let (site, whole, first) = (Site::new(""), <[Disk; 2]>::default(), <[Disk; 2]>::default());
    site.write(name, content);
    run(&site, settings, &whole, false, 7).await;
    // A put ends wherever a channel has a mark, so with these channels each event has its own.
    let last = whole[0].lock().last().unwrap().1.clone();
    let marks = ends.map(|end| Mark::new(last.stream.clone(), end).with_note(last.note.clone()));
    let rulers = marks.map(|mark| Disk::new(vec![(Vec::new(), mark)].into()));
    run(&site, settings, &[&first[..], &rulers].concat(), false, 7).await;
    assert_eq!(events(&first[0]), events(&whole[0]));
    for kept in [[0, 3], [2, 4], [6, 1], [3, 3], [5, 7]] {
        let disks = kept.map(|puts| Disk::new(first[0].lock()[..puts].to_vec().into()));
        run(&site, settings, &disks, false, 7).await;
        assert_eq!(disks.each_ref().map(events), first.each_ref().map(events), "{kept:?}");
    }
    events(&first[0])
}

#[actix::test]
async fn channels_that_crashed_at_different_points_each_get_every_event_once() {
    for source in [TAILDIR, SPOOLDIR] {
        let settings = format!(
            "{source}\nmaxLineLength = 10\nmultiline.continuePattern = ^-\nmultiline.timeout = 1"
        );
        let content = format!("one\n-a\n-b\n{}\ntwo\n-c\nthree\n", "x".repeat(35));
        resume_everywhere(&settings, "in/a", content, [10, 20, 30, 40, 46, 53]).await;
    }
}

#[actix::test]
async fn spooldir_resumes_inside_gzip() {
    let settings = format!("{SPOOLDIR}\nbasenameHeader = true");
    let members = [gzip("1\n2\n3\n"), gzip("4\n5\n6\n7")].concat();
    let expected = (1..8).map(|it| Event::new(it.to_string()).with_header("basename", "a.gz"));
    assert_eq!(
        resume_everywhere(&settings, "in/a.gz", members, [2, 4, 6, 8, 10, 12]).await,
        Vec::from_iter(expected)
    );
}

#[actix::test]
#[cfg(feature = "avro")]
async fn spooldir_resumes_inside_avro_and_names_its_schema() {
    let content = crate::container(&[("avro.schema", "\"int\"")], &[&[1, 2, 3], &[4, 5, 6, 7]]);
    for (kind, value) in [("hash", "8f5c393f1ad57572"), ("literal", "\"int\"")] {
        let settings = format!("{SPOOLDIR}\ndeserializer = AVRO\ndeserializer.schemaType = {kind}");
        let header = format!("flume.avro.schema.{kind}");
        let expected = (1..8).map(|it: u8| Event::new(vec![it * 2]).with_header(&header, value));
        assert_eq!(
            resume_everywhere(&settings, "in/a", &content, [1, 2, 3, 4, 5, 6]).await,
            Vec::from_iter(expected)
        );
    }
}

#[actix::test]
async fn a_note_of_version_1_is_resumed_from() {
    for source in [TAILDIR, SPOOLDIR] {
        let site = Site::new("");
        site.write("in/a", "old\nnew\n");
        let mark = Mark::new("1", 4).with_note(crate::formats::fixture(&site, "record"));
        let disks = [(); 2].map(|()| Disk::new(vec![(Vec::new(), mark.clone())].into()));
        run(&site, source, &disks, false, 1).await;
        assert_eq!(events(&disks[0]), [Event::new("new")]);
    }
}

#[actix::test]
async fn marks_alone_find_renamed_and_truncated_files() {
    let (site, disks) = (Site::new(""), <[Disk; 2]>::default());
    site.write("in/a", "1\n");
    run(&site, TAILDIR, &disks, true, 1).await;
    rename(&site, "in/a", "in/b");
    append(&site, "in/b", "2\n");
    run(&site, TAILDIR, &disks, true, 2).await;
    site.write("in/b", "3 after a truncation\n");
    run(&site, TAILDIR, &disks, true, 3).await;
    append(&site, "in/b", "4\n");
    run(&site, TAILDIR, &disks, true, 4).await;
    assert_eq!(events(&disks[0]), ["1", "2", "3 after a truncation", "4"].map(Event::new));
}

#[test]
fn a_record_that_knows_of_a_rename_but_not_of_the_last_lines_repeats_nothing() {
    let site = Site::with_source("type = TAILDIR\nfilegroups = g\nfilegroups.g = log")
        .and("a.sources.r.positionFile = pos\na.channels.c.type = file");
    site.write("log", "0\n");
    run_until(&site, 1);
    let (plain, own) = (site.read("pos"), site.read("pos.flumix"));
    append(&site, "log", "1\n");
    run_until(&site, 2);
    site.write("pos", plain);
    assert!(own.contains(r#""rotations":0"#));
    site.write("pos.flumix", own.replace(r#""rotations":0"#, r#""rotations":1"#));
    append(&site, "log", "2\n");
    run_until(&site, 3);
    assert_eq!(site.lines(), ["0", "1", "2"]);
}
