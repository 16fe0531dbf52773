use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::charset::Charset;
use super::lines::{Flush, LineSplitter};
use crate::event::Event;

/// Feeds `input` in reads of the given sizes, over and over.
fn split(input: &[u8], reads: &[usize], max_line: usize, charset: &str) -> Vec<Event> {
    let charset = Charset::try_from(charset.to_owned()).unwrap();
    feed(LineSplitter::new(max_line, &charset), input, reads)
}

fn feed(mut splitter: LineSplitter, input: &[u8], reads: &[usize]) -> Vec<Event> {
    let (mut events, mut rest) = (Vec::new(), input);
    for &size in reads.iter().cycle() {
        let Some(read) = rest.split_off(..size.min(rest.len())).filter(|read| !read.is_empty())
        else {
            break;
        };
        splitter.buffer().extend_from_slice(read);
        events.extend(splitter.take(Flush::Nothing, |_, _| {}).to_events());
    }
    events.extend(splitter.take(Flush::All, |_, _| {}).to_events());
    events
}

/// Joins the pieces of long lines by their headers.
fn rejoin(events: &[Event]) -> Vec<Vec<u8>> {
    let lines = events.split_inclusive(|event| event.header("flumix.continues").is_none());
    lines.map(|pieces| pieces.iter().flat_map(Event::body).copied().collect()).collect()
}

#[cfg(feature = "tail")]
fn framer() -> super::Framer {
    let lines = crate::config::defaults(&[("maxLineLength", "8")]);
    let multiline = Some(super::Multiline::continued_by("^ ").max_length(12));
    super::Framing { lines, output: None, multiline }.framer()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn json_events_come_back_and_damage_adds_none(
        events in prop::collection::vec((
            prop_oneof![any::<Vec<u8>>(), any::<String>().prop_map(String::into_bytes)],
            prop::collection::btree_map(any::<String>(), any::<String>(), 0..3),
        ), 0..4),
        (place, byte) in any::<(prop::sample::Index, u8)>(),
    ) {
        let events = Vec::from_iter(events.into_iter().map(|(body, headers)| {
            headers.iter().fold(Event::new(body), |event, (name, value)| event.with_header(name, value))
        }));
        let batch = crate::event::Batch::from(events.clone());
        let mut encoder = super::Serializer::json().encoder();
        let lines = str::from_utf8(encoder.encode(&batch).unwrap()).unwrap();
        let mut array = format!("[{}]", lines.trim_end().replace('\n', ",")).into_bytes();
        let mut parser = super::JsonEvents::default();
        parser.read(&array).unwrap();
        *place.get_mut(&mut array) = byte;
        let is_valid = parser.read(&array).is_ok();
        let read = parser.finish().to_events();
        prop_assert_eq!(&read[..events.len()], &events[..]);
        prop_assert!(is_valid || read.len() == events.len());
    }

    #[test]
    fn every_line_end_is_found(lengths in prop::collection::vec(prop_oneof![9 => 0..70_usize, 1 => 0..2000_usize], 0..30)) {
        let bytes = Vec::from_iter(lengths.iter().map(|&length| vec![0x8A; length])).join(&b'\n');
        let mut found = Vec::new();
        let _ = super::LineEnds::of(&bytes, super::LineEnd::Lf).visit(|at| {
            found.push(at);
            std::ops::ControlFlow::<()>::Continue(())
        });
        prop_assert_eq!(found, Vec::from_iter(memchr::memchr_iter(b'\n', &bytes)));
    }

    #[test]
    fn collected_headers_are_those_that_were_set(
        events in prop::collection::vec(prop::collection::vec((0..4_usize, 0..4_usize), 0..3), 0..20),
    ) {
        let texts: [&[u8]; 4] = [b"a", b"b", b"\xfe", b"\xff"];
        let (mut batch, mut expected) = (crate::event::BatchBuilder::default(), Vec::new());
        let mut assembler = super::assembler::EventAssembler::new(&mut batch);
        for headers in events {
            let mut event = Event::new("body");
            for (name, value) in headers.into_iter().map(|(name, value)| (texts[name], texts[value])) {
                assembler.header(name.into(), value.into()).unwrap();
                event = event.with_header(String::from_utf8_lossy(name), String::from_utf8_lossy(value));
            }
            assembler.body(b"body").unwrap();
            expected.push(event);
        }
        prop_assert_eq!(batch.finish().to_events(), expected);
    }

    #[test]
    fn lines_do_not_depend_on_the_reads(
        text in "[ab\r\né日]{0,200}",
        reads in prop::collection::vec(1..40_usize, 1..5),
        max_line in 4..30_usize,
    ) {
        let events = split(text.as_bytes(), &reads, max_line, "UTF-8");
        prop_assert_eq!(rejoin(&events), Vec::from_iter(text.lines().map(str::as_bytes)));
        for event in &events {
            prop_assert!(event.body().len() <= max_line);
            prop_assert!(str::from_utf8(event.body()).is_ok());
        }
        let whole = events.iter().filter(|event| event.headers().is_empty()).count();
        prop_assert_eq!(whole, text.lines().filter(|line| line.len() <= max_line).count());
    }

    #[test]
    #[cfg(feature = "tail")]
    fn reading_again_up_to_any_event_gives_the_same_events(
        text in "[ a\r\né]{0,120}",
        read_size in 1..40_usize,
        cut in any::<prop::sample::Index>(),
    ) {
        let read = |buffer: &mut Vec<u8>, at: u64, limit: usize| {
            let rest = &text.as_bytes()[at as usize..];
            let bytes = &rest[..rest.len().min(limit).min(read_size)];
            buffer.extend_from_slice(bytes);
            Ok(bytes.len())
        };
        // Each batch is read afresh, as in a file's turn.
        let read_all = |cut: Option<u64>| {
            let (mut framer, mut events, mut starts, mut at, mut pieces) = (framer(), vec![], vec![], 0, 0);
            while at < text.len() as u64 {
                framer.resume(b"", at, pieces, 0);
                let frames = framer.pull(read, cut.filter(|&cut| cut > at), |_| Flush::All).unwrap();
                assert!(cut.is_none_or(|cut| at >= cut || frames.end <= cut));
                at = frames.end; pieces = super::pieces_sent(&frames.batch);
                events.extend(frames.batch.to_events());
                starts.extend(frames.starts);
            }
            (events, starts)
        };
        let (events, starts) = read_all(None);
        for (event, &start) in events.iter().zip(&starts) {
            let first_line = event.body().split(|byte| *byte == b'\n').next().unwrap();
            prop_assert!(text.as_bytes()[start as usize..].starts_with(first_line));
        }
        let cut = (!starts.is_empty()).then(|| *cut.get(&starts));
        prop_assert_eq!(read_all(cut), (events, starts));
    }

    #[test]
    fn other_line_ends_do_not_depend_on_the_reads(
        text in "[ab\r\n\u{0}]{0,100}",
        reads in prop::collection::vec(1..9_usize, 1..5),
        line_end in prop::sample::select(&["cr", "nul"]),
        charset in prop::sample::select(&["UTF-8", "UTF-16BE"]),
        keeps_crlf_whole: bool,
    ) {
        let encode = |text: &str| match charset {
            "UTF-8" => text.as_bytes().to_vec(),
            _ => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        };
        let settings = [("lineEnd", line_end), ("charset", charset), ("maxLineLength", "8")];
        let mut splitter = crate::config::defaults::<super::LineSettings>(&settings).splitter();
        splitter.keeps_crlf_whole = keeps_crlf_whole;
        let expected: Vec<_> = match line_end {
            "cr" => text.replace("\r\n", "\n").split_terminator(['\r', '\n']).map(encode).collect(),
            _ => text.split_terminator('\0').map(encode).collect(),
        };
        prop_assert_eq!(rejoin(&feed(splitter, &encode(&text), &reads)), expected);
    }

    #[test]
    #[cfg(feature = "tail")]
    fn a_mark_and_crlf_change_no_event(
        text in "([ a\u{0A00}\u{0D0A}]{0,2}\n){0,20}",
        form in 0..3,
        read_size in 1..9_usize,
    ) {
        let events = |bytes: &[u8]| {
            let lines = crate::config::defaults(&[("maxLineLength", "100")]);
            let multiline = Some(super::Multiline::continued_by("^ "));
            let mut framer = super::Framing { lines, output: None, multiline }.framer();
            let mut events = Vec::new();
            for read in bytes.chunks(read_size) {
                framer.buffer().extend_from_slice(read);
                events.extend(framer.split(Flush::Nothing).to_events());
            }
            [events, framer.split(Flush::All).to_events()].concat()
        };
        let marked = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
        let bytes = match form {
            0 => marked.into_bytes(),
            1 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        };
        prop_assert_eq!(events(&bytes), events(text.as_bytes()));
    }

    #[test]
    fn utf_16_is_split_at_whole_units(
        text in "[a\r\n\u{0A00}\u{0D0A}]{0,100}",
        reads in prop::collection::vec(1..9_usize, 1..5),
        max_line in 4..30_usize,
    ) {
        let encode = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        let events = split(&encode(&format!("\u{FEFF}{text}")), &reads, max_line, "UTF-16");
        prop_assert_eq!(rejoin(&events), Vec::from_iter(text.lines().map(encode)));
    }
}
