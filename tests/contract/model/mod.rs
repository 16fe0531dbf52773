//! Random steps on random topologies, checked against the contract.
//!
//! A run starts an agent on a [`topology`], and the [`driver`] takes random [`steps`]: sends, sink
//! stalls, panics, reloads, stops and crashes. The [`history`] records what was sent, what was
//! answered and what the [`components`] delivered, and is checked once everything has drained.
//!
//! `FLUMIX_MODEL_SEED` sets the first seed, and `FLUMIX_MODEL_RUNS` the number of runs. A seed fixes
//! the steps but not the timing of the agent's threads, so a failure may take several tries to recur.

mod client;
mod components;
mod driver;
mod history;
mod snapshot;
mod steps;
mod topology;

use parking_lot::Mutex;

use self::driver::Driver;

/// A run mostly waits, for backoffs and deadlines, so many go at once.
const CONCURRENT_RUNS: u64 = 32;
const STEPS_PER_RUN: usize = 20;

/// A breach of the contract, in a sentence.
type Violation = String;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// On a failure, gives the violation, the seed and the steps.
fn run(seed: u64) -> Result<(), String> {
    actix::System::new().block_on(async {
        let mut driver = Driver::new(seed);
        let outcome = driver.run(STEPS_PER_RUN).await;
        outcome.map_err(|violation| {
            let steps = driver.log().join("\n    ");
            format!("FLUMIX_MODEL_SEED={seed} FLUMIX_MODEL_RUNS=1: {violation}\n    {steps}")
        })
    })
}

#[test]
fn random_runs_keep_the_contract() {
    let first = setting("FLUMIX_MODEL_SEED", 0);
    let runs = setting("FLUMIX_MODEL_RUNS", CONCURRENT_RUNS);
    let (seeds, failures) = (Mutex::new(first..first + runs), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().next();
    std::thread::scope(|scope| {
        for _ in 0..CONCURRENT_RUNS {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    if let Err(failure) = run(seed) {
                        failures.lock().push(failure);
                    }
                }
            });
        }
    });
    let failures = failures.into_inner();
    assert!(
        failures.is_empty(),
        "{} of {runs} runs failed:\n\n{}",
        failures.len(),
        failures.join("\n\n")
    );
}
