use crate::support::Site;
use crate::{append, run_until};

fn exec(input: &[u8], settings: &str) -> Vec<u8> {
    let site = Site::with_source(&format!("type = exec\ncommand = cat in\n{settings}"));
    site.write("in", input);
    site.run_to_end().succeeded();
    site.output()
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
    use flumix::source::{Multiline, SpoolDir, TailDir};
    use flumix::{Agent, channel, sink};

    let site = Site::new("");
    site.write("logs/deep/a.log", "1\n 2\n");
    site.write("spool/a", "3\n");
    let logs = TailDir::new([site.path("logs/**/*.log").to_str().unwrap()])
        .multiline(Multiline::continued_by("^ ").timeout(std::time::Duration::ZERO));
    let agent = Agent::builder()
        .state_dir(site.path("state"))
        .source("logs", logs, "c")
        .source("spool", SpoolDir::new(site.path("spool")), "c")
        .channel("c", channel::Memory::new())
        .sink("k", sink::FileRoll::new(site.path("out")), "c");
    let agent = agent.start().await.unwrap();
    crate::support::until("all is written", || site.lines().len() == 3).await;
    assert_eq!(agent.shutdown().await.delivered, 2);
    assert_eq!(crate::sorted(site.lines()), [" 2", "1", "3"]);
}
