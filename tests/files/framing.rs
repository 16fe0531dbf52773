use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use flumix::source::{Multiline, SpoolDir, TailDir};
use flumix::{Agent, Batch, BoxError, Event, Sink, channel, sink};
use parking_lot::Mutex;

use crate::support::{Site, until};
use crate::{SPOOLDIR, append, run_until, source_config};

#[derive(Clone, Default)]
struct Kept(Arc<Mutex<Vec<Event>>>);

impl Sink for Kept {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        self.0.lock().extend(batch.to_events());
        Ok(())
    }
}

fn exec(input: &[u8], settings: &str) -> Vec<u8> {
    let site = Site::with_source(&format!("type = exec\ncommand = cat in\n{settings}"));
    site.write("in", input);
    site.run_to_end().succeeded();
    site.output()
}

#[test]
fn bad_bytes_and_a_lone_cr_pass_unchanged() {
    let input = b"bad \xFF\xC3\rstill one line\n";
    assert_eq!(exec(input, ""), input);
    let site = crate::taildir::tailing("logs/.*", "");
    site.write("logs/a", input);
    run_until(&site, 1);
    assert_eq!(site.output(), input);
}

#[test]
fn exec_converts_only_to_an_output_charset() {
    let convert = |input, from| exec(input, &format!("charset = {from}\noutputCharset = UTF-8"));
    assert_eq!(exec(b"\xC8\xD5\n", "charset = GBK"), b"\xC8\xD5\n");
    assert_eq!(convert(b"\xC8\xD5\n\xFF\n", "GBK"), b"\xE6\x97\xA5\n\xFF\n");
    assert_eq!(convert(b"\x80\xE9\n", "ISO-8859-1"), "\u{80}é\n".as_bytes());
    assert_eq!(convert(b"\x80\xE9\n", "windows-1252"), "€é\n".as_bytes());
    assert_eq!(exec("é€\n".as_bytes(), "outputCharset = Latin-1"), b"\xE9?\n");
}

#[test]
fn exec_sends_a_last_record_after_the_timeout() {
    let site = Site::with_source("type = exec\ncommand = tail -f in\nmultiline.startPattern = ^E")
        .and("a.sinks.k.sink.serializer = text\na.sinks.k.sink.serializer.appendNewline = false");
    site.write("in", "E1\n a\nE2\n b\n");
    run_until(&site, 2);
    assert_eq!(site.output(), b"E1\n aE2\n b");
}

#[test]
fn positions_count_the_files_own_bytes() {
    let site = Site::with_source(
        "type = taildir\nfilegroups = g\nfilegroups.g = in\npositionFile = p\ninputCharset = UTF-16",
    );
    let encode = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    site.write("in", encode("\u{FEFF}日\r\n"));
    run_until(&site, 1);
    append(&site, "in", encode("志\n"));
    run_until(&site, 2);
    assert_eq!(site.lines(), ["日", "志"]);
    assert!(site.read("p").contains("\"pos\":12"));
}

#[actix::test]
async fn the_typed_sources_read_records() {
    let site = Site::new("");
    site.write("logs/deep/a.log", "1\n 2\n");
    site.write("spool/a", "3\n");
    let logs = TailDir::new([site.path("logs/**/*.log").to_str().unwrap()])
        .multiline(Multiline::continued_by("^ ").timeout(Duration::ZERO));
    let agent = Agent::builder()
        .state_dir(site.path("state"))
        .source("logs", logs, "c")
        .source("spool", SpoolDir::new(site.path("spool")), "c")
        .channel("c", channel::Memory::new())
        .sink("k", sink::FileRoll::new(site.path("out")), "c");
    let agent = agent.start().await.unwrap();
    until("all is written", || site.lines().len() == 3).await;
    assert_eq!(agent.shutdown().await.delivered, 2);
    assert_eq!(crate::sorted(site.lines()), [" 2", "1", "3"]);
}

#[actix::test]
async fn the_typed_setters_take_effect() {
    let site = Site::new("");
    let path = |name: &str| site.path(name).to_str().unwrap().to_owned();
    for (name, content) in [("skip/a", "0\n"), ("logs/old", "0\n"), ("spool/sub/a", "E\n1\n2\n")] {
        site.write(name, content);
        File::open(path(name)).unwrap().set_modified(UNIX_EPOCH).unwrap();
    }
    site.write("logs/new", "3\n");
    let skipping = TailDir::new([path("skip/*")]).position_file(path("p")).skip_to_end(true);
    let recent = (TailDir::new([path("logs/*")]).position_file(path("q")))
        .ignore_older_than(Duration::from_secs(3600))
        .file_header("from");
    let spool = (SpoolDir::new(path("spool")).recursive(true).delete_completed(true))
        .multiline(Multiline::starting_at("^E").max_length(3))
        .file_header("from");
    let kept = Kept::default();
    let agent = (Agent::builder().source("skipping", skipping, "c").source("recent", recent, "c"))
        .source("spool", spool, "c")
        .channel("c", channel::Memory::new())
        .sink("k", kept.clone(), "c");
    let agent = agent.start().await.unwrap();
    until("all is done", || kept.0.lock().len() >= 3 && !site.path("spool/sub/a").exists()).await;
    agent.shutdown().await;
    let mut events = kept.0.lock().clone();
    events.sort_by_key(|event| event.body().to_vec());
    let expected = [("2", "spool/sub/a"), ("3", "logs/new"), ("E\n1", "spool/sub/a")];
    assert_eq!(
        events,
        expected.map(|(body, file)| Event::new(body).with_header("from", path(file)))
    );
    assert!(site.read("p").contains("\"pos\":2") && !site.path("spool/sub/a.COMPLETED").exists());
}

#[actix::test]
async fn a_long_line_is_one_event_or_marked_pieces() {
    let (site, kept, line) = (Site::new(""), Kept::default(), "x".repeat(5000));
    site.write("in/a", format!("{line}\n{line}y\n"));
    let settings = format!("{SPOOLDIR}\nchannels = c\ndeserializer.maxLineLength = 5000");
    let agent = (Agent::builder().config(source_config(&site, &settings)))
        .channel("c", channel::Memory::new())
        .sink("k", kept.clone(), "c");
    let agent = agent.start().await.unwrap();
    until("the file is complete", || site.path("in/a.COMPLETED").exists()).await;
    agent.shutdown().await;
    let whole = Event::new(line);
    let first =
        whole.clone().with_header("flumix.piece", "1").with_header("flumix.continues", "true");
    assert_eq!(*kept.0.lock(), [whole, first, Event::new("y").with_header("flumix.piece", "2")]);
}
