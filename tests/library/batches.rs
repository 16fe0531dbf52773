//! A batch behaves as the list of its events does.

use flumix::{Batch, Event};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn event() -> impl Strategy<Value = Event> {
    ("[ab\n]{0,5}", prop::collection::vec(("[xyz]", "[0-9é]{0,2}"), 0..3)).prop_map(
        |(body, headers)| {
            headers
                .into_iter()
                .fold(Event::new(body), |event, (name, value)| event.with_header(name, value))
        },
    )
}

/// Does one thing to a batch, and the same to a list of events.
fn apply(
    batch: &mut Batch,
    model: &mut Vec<Event>,
    (operation, name, number): (u8, String, usize),
) {
    let is_chosen = |body: &[u8]| body.len() > number;
    let mut set_where = |wanted: &dyn Fn(&Event) -> bool, value: &str| {
        let events = model.iter_mut().filter(|event| wanted(event));
        events.for_each(|event| event.headers_mut().insert(&name, value));
    };
    match operation {
        0 => {
            batch.set_header(&name, "all");
            set_where(&|_| true, "all");
        }
        1 => {
            batch.set_missing_header(&name, "missing");
            set_where(&|event| event.header(&name).is_none(), "missing");
        }
        2 => {
            batch.annotate(|event, headers| {
                _ = is_chosen(event.body()).then(|| headers.set(&name, "own"))
            });
            set_where(&|event| is_chosen(event.body()), "own");
        }
        3 => {
            batch.remove_headers(|key| key == name);
            model.iter_mut().for_each(|event| event.headers_mut().retain(|key| key != name));
        }
        4 => {
            batch.retain(|event| is_chosen(event.body()));
            model.retain(|event| is_chosen(event.body()));
        }
        _ => {
            let head: Vec<_> = model.drain(..number.min(model.len())).collect();
            assert_eq!(batch.split_to(number).to_events(), head);
        }
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn every_operation_agrees_with_a_list(
        mut model in prop::collection::vec(event(), 0..12),
        operations in prop::collection::vec((0..6_u8, "[xyz]", 0..3_usize), 0..8),
    ) {
        let mut batch = Batch::from(model.clone());
        for operation in operations {
            apply(&mut batch, &mut model, operation);
            prop_assert_eq!(&batch.to_events(), &model);
            let lines: Vec<u8> = model.iter().flat_map(|event| [event.body(), b"\n"].concat()).collect();
            prop_assert_eq!(batch.as_lines().unwrap_or_default(), lines);
        }
    }
}

#[test]
fn a_small_kept_event_does_not_pin_the_buffer() {
    let mut batch = Batch::from(vec![Event::new(vec![0; 1 << 20]), Event::new("small")]);
    batch.retain(|event| event.body() == b"small");
    assert!(batch.weight() < 1000);
}
