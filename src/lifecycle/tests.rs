use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::arrivals::Arrivals;

#[test]
fn ages_stay_close_through_days_of_puts() {
    let (source, mut arrivals, mut now) = (Arc::from("r"), Arrivals::default(), Instant::now());
    let (mut random, mut times) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..200_000 {
        now += Duration::from_millis(random.u64(0..3000));
        arrivals.record(&source, 1, now);
        times.push(now);
    }
    for (backlog, &put) in (1..).zip(times.iter().rev()) {
        let (age, told) = (now - put, now - arrivals.oldest(backlog).expect("it was recorded"));
        assert!(told >= age && told <= age + age / 16 + Duration::from_millis(100), "{backlog}");
    }
    assert_eq!(arrivals.oldest(200_001), None);
    assert!(format!("{arrivals:?}").matches("Instant").count() <= 1024);
}

#[test]
fn sources_that_are_gone_are_forgotten_and_one_that_restarted_is_not() {
    let (mut arrivals, now) = (Arrivals::default(), Instant::now());
    arrivals.record(&Arc::from("r"), 1, now);
    let [restarted, other] = ["r", "other"].map(Arc::from);
    arrivals.record(&restarted, 1, now);
    let counted = arrivals.by_source()["r"];
    arrivals.record(&other, 1, now);
    (0..1000).for_each(|tenant| arrivals.record(&tenant.to_string().into(), 1, now));
    let sources = arrivals.by_source();
    assert!(sources.len() < 10 && sources["r"] == counted, "{sources:?}");
}
