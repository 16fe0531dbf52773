use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::record;
use crate::event::{Batch, BatchBuilder, Event};

fn any_event() -> impl Strategy<Value = Event> {
    let text = || vec(any::<char>(), 0..12).prop_map(String::from_iter);
    let body = prop_oneof![vec(any::<u8>(), 0..40), text().prop_map(String::into_bytes)];
    (body, btree_map(text(), text(), 0..4)).prop_map(|(body, headers)| {
        headers.iter().fold(Event::new(body), |event, (name, value)| event.with_header(name, value))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The fields are the `json` serializer's, so this is its round trip too.
    #[test]
    fn any_letter_is_one_line_and_comes_back_whole(
        events in vec(any_event(), 1..5),
        reason in vec(any::<char>(), 0..20).prop_map(String::from_iter),
        passed in vec(".{0,8}", 0..3),
    ) {
        let (mut file, mut read) = (Vec::new(), BatchBuilder::default());
        record::write(&mut file, &Batch::from(events.clone()), &reason, &passed)?;
        for line in file.split_inclusive(|&byte| byte == b'\n') {
            prop_assert!(record::read(&line[..line.len() - 2]).is_none());
            let letter = record::read(line).unwrap();
            prop_assert_eq!(&letter.passed, &passed);
            letter.add_to(&mut read);
        }
        prop_assert_eq!(read.finish().to_events(), events);
    }
}
