//! Shows that the audit can fail.

use super::{Audit, Violation};
use crate::event;
use crate::layout::{FILE_HDFS, FILE_ROLL, MEMORY_ROLL, Route, Source, Stream, Tier};

/// An audit of the stream `s`, of which five events are sent and due.
fn audit(source: Source, route: Route) -> Audit {
    let mut audit = Audit::new(&[Stream { name: "s", source, route }]);
    audit.ledgers[0].begin_part();
    (0..5).for_each(|_| drop(audit.ledgers[0].send()));
    audit.mark_due();
    audit
}

fn killed(source: Source, route: Route) -> Audit {
    let mut audit = audit(source, route);
    audit.ledgers[0].note_kill(Tier::Edge);
    audit
}

fn deliver(audit: &mut Audit, numbers: &[u64]) -> Result<(), Violation> {
    let stream = audit.ledgers[0].stream;
    let lines = numbers.iter().map(|number| event::body(&stream, 0, *number) + "\n");
    audit.read(&stream.route, String::from_iter(lines).as_bytes())?;
    audit.check_due()
}

#[test]
fn a_whole_stream_passes() {
    let mut audit = audit(Source::Taildir, FILE_ROLL);
    assert_eq!(deliver(&mut audit, &[0, 1, 2, 3, 4]), Ok(()));
    assert_eq!(audit.totals(), [5, 5, 0, 0, 0]);
}

#[test]
fn a_lost_or_late_event_fails() {
    let outcome = |numbers| deliver(&mut audit(Source::Exec, MEMORY_ROLL), numbers);
    assert_eq!(outcome(&[0, 1, 3, 4]), Err(Violation::Skipped(("s", 0, 2))));
    assert_eq!(outcome(&[0, 2, 1, 3, 4]), Err(Violation::Skipped(("s", 0, 1))));
    assert_eq!(outcome(&[0, 1, 2, 3]), Err(Violation::Missing(("s", 0, 4))));
}

#[test]
fn a_repeated_event_fails() {
    let outcome = deliver(&mut audit(Source::Taildir, MEMORY_ROLL), &[0, 1, 1, 2, 3, 4]);
    assert_eq!(outcome, Err(Violation::Repeated(("s", 0, 1))));
}

#[test]
fn a_torn_or_mixed_event_fails() {
    let mut audit = killed(Source::Exec, MEMORY_ROLL);
    let [first, second] = [0, 1].map(|number| event::body(&audit.ledgers[0].stream, 0, number));
    let (start, end) = first.split_at(first.len() - 3);
    for line in [format!("{start}\n"), format!("{end}\n"), format!("{first}{second}\n"), first] {
        assert_eq!(audit.read(&MEMORY_ROLL, line.as_bytes()), Err(Violation::Torn(line)));
    }
}

#[test]
fn an_invented_or_stray_event_fails() {
    let mut audit = audit(Source::Taildir, FILE_ROLL);
    let line = event::body(&audit.ledgers[0].stream, 0, 0) + "\n";
    assert!(matches!(audit.read(&FILE_HDFS, line.as_bytes()), Err(Violation::Invented(_))));
    assert!(matches!(deliver(&mut audit, &[0, 1, 2, 3, 4, 5]), Err(Violation::Invented(_))));
}

#[test]
fn a_kill_excuses_nothing_between_a_file_and_a_file_channel() {
    let outcome = |numbers| deliver(&mut killed(Source::Taildir, FILE_ROLL), numbers);
    assert_eq!(outcome(&[0, 1]), Err(Violation::Missing(("s", 0, 2))));
    assert_eq!(outcome(&[0, 1, 0]), Err(Violation::Repeated(("s", 0, 0))));
}

#[test]
fn a_kill_excuses_only_the_end_of_what_cannot_be_read_again() {
    let mut audit = killed(Source::Exec, MEMORY_ROLL);
    assert_eq!(deliver(&mut audit, &[0, 1]), Ok(()));
    assert_eq!(audit.totals(), [5, 2, 0, 3, 0]);
    assert_eq!(deliver(&mut audit, &[1]), Err(Violation::Repeated(("s", 0, 1))));
    assert_eq!(deliver(&mut audit, &[3]), Err(Violation::Skipped(("s", 0, 2))));
}

#[test]
fn a_kill_does_not_excuse_what_was_answered_or_spilled() {
    let mut answered = killed(Source::Netcat(0), FILE_ROLL);
    answered.ledgers[0].answer(3);
    answered.mark_due();
    assert_eq!(deliver(&mut answered, &[0, 1]), Err(Violation::Missing(("s", 0, 2))));
    assert_eq!(deliver(&mut answered, &[2]), Ok(()));

    let mut spilled = audit(Source::Exec, MEMORY_ROLL);
    spilled.ledgers[0].note_stop();
    spilled.ledgers[0].note_kill(Tier::Edge);
    assert_eq!(deliver(&mut spilled, &[0, 1, 0]), Err(Violation::Missing(("s", 0, 2))));
}

#[test]
fn a_kill_excuses_repeats_of_recent_events_for_one_round() {
    let mut audit = killed(Source::Taildir, MEMORY_ROLL);
    assert_eq!(deliver(&mut audit, &[0, 1, 0, 1, 2, 3, 4]), Ok(()));
    audit.ledgers[0].end_round();
    assert_eq!(deliver(&mut audit, &[4]), Err(Violation::Repeated(("s", 0, 4))));
    audit.ledgers[0].age();
    audit.ledgers[0].age();
    audit.ledgers[0].allow_duplicates();
    assert_eq!(deliver(&mut audit, &[4]), Err(Violation::Repeated(("s", 0, 4))));
}

#[test]
fn a_deleted_output_excuses_one_repeat_of_its_own_events_and_no_loss() {
    let outcome = |numbers| {
        let mut audit = audit(Source::Taildir, FILE_HDFS);
        deliver(&mut audit, &[0, 1]).unwrap_err();
        let before = audit.ledgers[0].arrivals();
        deliver(&mut audit, &[2, 3]).unwrap_err();
        audit.ledgers[0].note_destroyed_since(&before);
        deliver(&mut audit, numbers)
    };
    assert_eq!([outcome(&[4]), outcome(&[3, 4]), outcome(&[2, 3, 4])], [Ok(()), Ok(()), Ok(())]);
    assert_eq!(outcome(&[1]), Err(Violation::Repeated(("s", 0, 1))));
    assert_eq!(outcome(&[2, 3, 3]), Err(Violation::Repeated(("s", 0, 3))));
    assert_eq!(outcome(&[2, 3]), Err(Violation::Missing(("s", 0, 4))));
}
